// What the engine's own files share. `engine/__init__.py` mirrors the structures that it fills or reads.
#pragma once
#include "arithmetic.h"

// The last store to, and the loads of, a few bytes. See `stamp` in memory.c.
typedef struct {
  u64 write, read;
} Cell;

typedef struct {
  u64 start, size;
  bool read, written, tracked;
  Cell *cells;
  u8 *backup;
} Storage;

typedef struct {
  u64 low, high;
  Storage *storage;
  bool has_gaps;     // between the elements of a strided tensor
  const bool *gaps;  // for each byte, made on demand
} Buffer;

typedef struct {
  u32 kind, site, access, thread, ctaid[3];
  u32 other_site, other_access;
  s32 other_thread;  // or one of the two below
  u64 address;
} Finding;
enum { OTHER_BLOCK = -1, OTHER_THREADS = -2 };

typedef struct {
  Launch launch;
  void (*kernel)(Thread *);
  u32 register_bytes, local_bytes;
  u32 shared_granule, global_granule;  // log2 of the bytes that a cell stands for
  u32 shared_count, *shared_sizes;
  u32 buffer_count;
  Buffer *buffers;            // the first has the tag 1
  u32 (*find_buffer)(u64);    // adds the one that holds an address, and returns its tag, or 0
  void (*map_gaps)(u32);
  Finding finding;
  Finding race, unset;  // these count only if the result depends on them
} Job;

extern Job *job;
extern u64 now, block_start;  // a clock that ticks at each block and each synchronisation
extern bool block_ordered;
extern u8 fill;  // each byte of a value that is undefined

Finding finding_at(Thread *t, enum Kind kind, u32 site);
_Noreturn void report(Finding finding);
_Noreturn void start_again(void);
u64 hash(u64 sum, const void *bytes, u64 size);
void *allocate(u64 count, u64 size);

void open_memory(void);
void undo_writes(void);
u64 digest_of_writes(void);
void close_memory(void);

void run_block(Thread *threads, u32 count, bool backwards);
