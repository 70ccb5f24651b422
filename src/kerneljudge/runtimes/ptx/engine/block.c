// The threads of one block. Each runs until it must wait for others: at a barrier, or in its warp.
#include <string.h>

#include "engine.h"

enum { BARRIERS = 16, MOST_WARPS = 32, PATIENCE = 64 };

static Thread *threads;
static u32 thread_count, exited;
static struct {
  u32 arrived, expected;
} barriers[BARRIERS];
static u32 steps_apart[MOST_WARPS];
static u64 seen[MOST_WARPS][32];  // what each lane had sent when its group was released
static double factors[MOST_WARPS][2][2][MATRIX_SIDE * 32];  // two phases of two matrices

#define EACH_LANE(lane, mask) \
  for (u32 left = (mask), lane; left && (lane = __builtin_ctz(left), true); left &= left - 1)

static _Noreturn void stop_for(Thread *t, enum Kind kind, Thread *other) {
  Finding finding = finding_at(t, kind, t->site);
  finding.other_site = other->site, finding.other_thread = other->index;
  report(finding);
}

void arrive(Thread *t, u32 barrier, u32 expected) {
  t->barrier = barrier % BARRIERS;
  barriers[t->barrier].arrived++, barriers[t->barrier].expected = expected;
}

// Threads that have exited count as arrived, as on a GPU. A count is of whole warps.
static bool is_full(u32 barrier) {
  u32 arrived = barriers[barrier].arrived, expected = barriers[barrier].expected;
  if (!expected || arrived + exited >= thread_count) return arrived + exited >= thread_count;
  return (arrived + 31) / 32 * 32 >= expected;
}

static bool release_barrier(u32 barrier) {
  if (!barriers[barrier].arrived || !is_full(barrier)) return false;
  u32 votes = 0, voters = 0;
  Thread *previous = NULL;
  for (Thread *t = threads; t < threads + thread_count; t++) {
    if (t->state != AT_BARRIER || t->barrier != barrier) continue;
    // `mask` is set where the whole warp must be at one instruction, as for __syncthreads.
    if (t->mask && previous && previous->index / 32 == t->index / 32 && previous->site != t->site)
      stop_for(t, DIVERGENT_BARRIER, previous);
    votes += t->sent, voters++, previous = t;
  }
  now++;
  for (Thread *t = threads; t < threads + thread_count; t++) {
    if (t->state != AT_BARRIER || t->barrier != barrier) continue;
    t->state = RUNNING, t->block_time = t->warp_time = now, t->ordered = false;
    t->votes = votes, t->voters = voters;
  }
  barriers[barrier].arrived = 0;
  return true;
}

static void release_lanes(Thread *warp, u32 group) {
  now++;
  EACH_LANE(lane, group) {
    seen[warp->index / 32][lane] = warp[lane].sent;
    warp[lane].state = RUNNING, warp[lane].group = group, warp[lane].warp_time = now;
  }
}

// Releases each group whose lanes have all come. Returns whether there was one.
static bool release_groups(Thread *warp, u32 waiting, u32 alive) {
  bool released = false;
  while (waiting) {
    Thread *first = &warp[__builtin_ctz(waiting)];
    if (!(first->mask >> first->lane & 1)) stop(first, OUTSIDE_MASK, first->site);
    u32 group = 0;
    EACH_LANE(lane, waiting & first->mask) group |= (u32)(warp[lane].mask == first->mask) << lane;
    waiting &= ~group;
    if (group == (first->mask & alive)) release_lanes(warp, group), released = true;
  }
  return released;
}

// Lanes keep in step over volatile accesses: those that are furthest behind go first. If they
// stay behind for long they may be waiting for the others, as for a lock, so then all go.
static void release_step(Thread *warp, u32 stepping) {
  u32 *steps = &steps_apart[warp->index / 32], all = stepping;
  do {
    u32 least = ~0u, group = 0;
    EACH_LANE(lane, stepping) least = MIN(least, warp[lane].site);
    EACH_LANE(lane, stepping) group |= (u32)(warp[lane].site == least) << lane;
    release_lanes(warp, group);
    stepping &= ~group;
    *steps = group == all ? 0 : *steps + 1;
  } while (stepping && *steps > PATIENCE);
}

// Returns whether it can go on by itself. It stops after a step, since it may be polling.
static bool run_warp(Thread *warp, u32 size, bool backwards) {
  for (;;) {
    u32 in_state[IN_STEP + 1] = {0};
    for (u32 i = 0; i < size; i++) {
      Thread *t = &warp[backwards ? size - 1 - i : i];
      if (t->state == RUNNING) {
        job->kernel(t);
        exited += t->state == EXITED;
        launch.work += 8;
      }
      in_state[t->state] |= 1u << t->lane;
    }
    u32 alive = in_state[AT_BARRIER] | in_state[AT_WARP_SYNC] | in_state[IN_STEP];
    if (release_groups(warp, in_state[AT_WARP_SYNC], alive)) continue;
    if (in_state[IN_STEP]) release_step(warp, in_state[IN_STEP]);
    return in_state[IN_STEP];
  }
}

static _Noreturn void report_deadlock(void) {
  Thread *first = threads, *other;
  while (first->state == EXITED) first++;
  for (other = first; other < threads + thread_count; other++)
    if (other->state != EXITED && other->site != first->site) stop_for(first, DEADLOCK, other);
  stop_for(first, DEADLOCK, first);
}

void run_block(Thread *all, u32 count, bool backwards) {
  threads = all, thread_count = count, exited = 0;
  block_start = ++now, block_ordered = false;
  memset(barriers, 0, sizeof barriers), memset(steps_apart, 0, sizeof steps_apart);
  for (Thread *t = threads; t < threads + count; t++) {
    t->state = RUNNING, t->site = t->copy_count = t->copy_group = 0;
    t->block_time = t->warp_time = now, t->ordered = t->phase = false;
  }
  if (job->local_bytes) memset(threads->local, fill, (u64)job->local_bytes * count);
  for (u32 warps = (count + 31) / 32; exited < count;) {
    bool moving = false;
    for (u32 i = 0; i < warps; i++) {
      u32 first = 32 * (backwards ? warps - 1 - i : i);
      moving |= run_warp(threads + first, MIN(32, count - first), backwards);
      for (u32 barrier = 0; barrier < BARRIERS; barrier++) moving |= release_barrier(barrier);
    }
    if (!moving && exited < count) report_deadlock();
  }
}

u64 sent_by(Thread *t, u32 lane) { return seen[t->index / 32][lane]; }

u32 lanes_that_sent(Thread *t, u64 value) {
  u32 lanes = 0;
  EACH_LANE(lane, t->group) lanes |= (u32)(sent_by(t, lane) == value) << lane;
  return lanes;
}

u32 shuffle(Thread *t, enum Shuffle mode, u32 b, u32 c, u8 *in_range, u32 site) {
  int lane = t->lane, segment = c >> 8 & 31, reach = b & 31;
  int first = lane & segment, bound = first | (c & 31 & ~segment);
  int source = mode == UP ? lane - reach : mode == DOWN ? lane + reach
             : mode == BFLY ? lane ^ reach : first | (reach & ~segment);
  *in_range = mode == UP ? source >= bound : source <= bound;
  if (!*in_range) source = lane;
  if (t->group >> source & 1) return sent_by(t, source);
  if (!job->unset.kind) {
    job->unset = finding_at(t, ABSENT_LANE, site);
    job->unset.other_thread = source;
  }
  return fill * 0x01010101u;
}

// Of an 8 by 8 matrix of 16-bit elements, whose rows' addresses eight lanes have sent.
static u64 matrix_element(Thread *t, u32 matrix, bool transposed, u32 which, u32 site) {
  u32 row = t->lane / 4, column = t->lane % 4 * 2 + which;
  u64 start = sent_by(t, 8 * matrix + (transposed ? column : row));
  if (start % 16) misaligned(t, start, LOAD, site);
  return start + 2 * (transposed ? row : column);
}

u32 load_matrix(Thread *t, u32 matrix, bool transposed, u32 site) {
  u64 first = matrix_element(t, matrix, transposed, 0, site);
  if (!transposed) return *(const u32 *)load(t, first, 4, site);
  u32 low = *(const u16 *)load(t, first, 2, site);
  return low | (u32)*(const u16 *)load(t, matrix_element(t, matrix, true, 1, site), 2, site) << 16;
}

void store_matrix(Thread *t, u32 matrix, bool transposed, u32 value, u32 site) {
  for (u32 which = 0; which < 2; which++) {
    u16 half = value >> 16 * which;
    store(t, matrix_element(t, matrix, transposed, which, site), 2, site, &half, STORE);
  }
}

// A warp's two factors, each with its depth innermost. The phase alternates, since one lane
// fills in the next product's before another has read this one's.
double *factor(Thread *t, int which) { return factors[t->index / 32][t->phase][which]; }

double product(Thread *t, u32 row, u32 column, u32 depth) {
  double *a = factor(t, 0) + row * MATRIX_SIDE, *b = factor(t, 1) + column * MATRIX_SIDE;
  double sums[4] = {0};
  for (u32 k = 0; k < depth; k += 4)
    for (u32 i = 0; i < 4; i++) sums[i] += a[k + i] * b[k + i];
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}
