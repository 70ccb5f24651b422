// What a translated kernel sees of the machine that runs it.
#pragma once
#include <stdbool.h>
#include <stdint.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef unsigned __int128 u128;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;
typedef __int128 s128;

// A generic address has the number of its buffer in its top 16 bits, or one of these.
#define SHARED (0x7ffeull << 48)
#define LOCAL (0x7ffdull << 48)
#define TAG(address) (((address) + (1ull << 46)) >> 48)

// A site is the number of an instruction. What `findings.py` calls these, in the same order:
enum Kind {
  NONE, TOO_LARGE, UNSUPPORTED, ASSERTION, OUT_OF_BOUNDS, MISALIGNED, IN_GAP, STRAY, RACE,
  UNSET_SHARED, ABSENT_LANE, DIVERGENT_BARRIER, DEADLOCK, OUTSIDE_MASK, ENDLESS
};
enum Access { LOAD, STORE, ATOMIC };
enum State { RUNNING, EXITED, AT_BARRIER, AT_WARP_SYNC, IN_STEP };

typedef struct {
  u64 address;
  u32 size, site, group;
  u8 data[16];
} Copy;

typedef struct {
  u32 index, lane, tid[3];
  u32 state, site;         // where it waits, and goes on from
  u32 mask, group;         // the lanes that it waits for, and those that came
  u32 barrier;             // the one that it waits at
  u32 votes, voters;       // of a barrier that reduces
  u64 sent;                // to the other lanes
  u64 block_time, warp_time;  // when it last synchronised with them
  bool ordered, carry, phase;
  u8 *local;
  void *registers;
  Copy *copies;  // asynchronous ones, still under way
  u32 copy_count, copy_capacity, copy_group;
} Thread;

typedef struct {
  u64 work, work_limit;
  u64 changes;  // to memory, or that a thread may be waiting for
  u32 grid[3], block[3], ctaid[3], dynamic_shared;
  u64 parameters;  // their address
  u64 *symbols;  // the address of each variable in global or constant memory
} Launch;

#pragma GCC visibility push(hidden)
extern Launch launch;

_Noreturn void stop(Thread *t, enum Kind kind, u32 site);
void overdue(Thread *t, u32 site);

const void *load(Thread *t, u64 address, u32 size, u32 site);
void store(Thread *t, u64 address, u32 size, u32 site, const void *data, enum Access access);
void *atomic(Thread *t, u64 address, u32 size, u32 site);
_Noreturn void misaligned(Thread *t, u64 address, enum Access access, u32 site);
void order(Thread *t, u64 address);
u64 untagged(u64 value);
void copy_async(Thread *t, u64 to, u64 from, u32 size, u32 filled, u32 site);
void await_copies(Thread *t, u32 groups_left);

void arrive(Thread *t, u32 barrier, u32 expected);
enum Shuffle { UP, DOWN, BFLY, IDX };
u32 shuffle(Thread *t, enum Shuffle mode, u32 b, u32 c, u8 *in_range, u32 site);
u64 sent_by(Thread *t, u32 lane);
u32 lanes_that_sent(Thread *t, u64 value);
u32 load_matrix(Thread *t, u32 matrix, bool transposed, u32 site);
void store_matrix(Thread *t, u32 matrix, bool transposed, u32 value, u32 site);
enum { MATRIX_SIDE = 64 };
double *factor(Thread *t, int which);
double product(Thread *t, u32 row, u32 column, u32 depth);

#pragma GCC visibility pop

#define SET(name, bits) name = (bits)

// The kernel returns to the scheduler, which calls it again when the wait is over.
#define WAIT(how, where) \
  t->state = how, t->site = where; \
  return; \
  resume_##where:
