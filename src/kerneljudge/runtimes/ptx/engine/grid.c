// A launch: its blocks, one after another, and the repeats that tell whether a suspect matters.
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

#include "engine.h"

Launch launch;
Job *job;
u64 now, block_start;
bool block_ordered;
u8 fill;

// As floats of any width: NaN, a large number and a large negative one.
static const u8 FILLS[] = {0xff, 0x7b, 0xfb};

enum { STOPPED = 1, AGAIN };
static jmp_buf escape;
static Thread *threads;
static u32 thread_count;
static u8 *private_memory;
static u64 work_limit;

enum { CHECKPOINT = 100000000 };
static struct {
  Thread *thread;
  u32 site, visits, rounds;
  u64 hash;
} watch;

Finding finding_at(Thread *t, enum Kind kind, u32 site) {
  Finding finding = {kind, site, .thread = t ? t->index : 0};
  memcpy(finding.ctaid, launch.ctaid, sizeof launch.ctaid);
  return finding;
}

void report(Finding finding) {
  job->finding = finding;
  longjmp(escape, STOPPED);
}

void stop(Thread *t, enum Kind kind, u32 site) { report(finding_at(t, kind, site)); }

void start_again(void) { longjmp(escape, AGAIN); }

u64 hash(u64 sum, const void *bytes, u64 size) {
  launch.work += size;
  for (u64 i = 0; i < size; i++) sum = (sum ^ ((u8 *)bytes)[i]) * 0x9e3779b97f4a7c15 + (sum >> 32) + 1;
  return sum;
}

void *allocate(u64 count, u64 size) {
  void *memory = calloc(count, size);
  if (!memory) stop(NULL, TOO_LARGE, 0);
  return memory;
}

static u64 hash_of_block(void) {
  u64 size = (u64)thread_count * (job->local_bytes + job->register_bytes);
  u64 sum = hash(launch.changes + block_start, private_memory, size);
  for (Thread *t = threads; t < threads + thread_count; t++) sum = hash(sum, &t->site, 4);
  return sum;
}

// Called at a loop's back edge once the work has passed `launch.work_limit`, which is the next
// checkpoint. A block that comes round to the very same state will do so for ever.
void overdue(Thread *t, u32 site) {
  if (launch.work > work_limit) stop(t, TOO_LARGE, site);
  if (!watch.visits++) {
    watch.thread = t, watch.site = site, watch.hash = hash_of_block(), watch.rounds = 0;
  } else if (t == watch.thread && site == watch.site) {
    if (hash_of_block() == watch.hash) stop(t, ENDLESS, site);
    watch.rounds++;
  }
  if (watch.rounds == 4 || watch.visits == 1 << 14)
    watch.visits = 0, launch.work_limit = MIN(work_limit, launch.work + CHECKPOINT);
}

static void make_threads(void) {
  u32 *block = launch.block, count = block[0] * block[1] * block[2];
  threads = allocate(count, sizeof(Thread));
  thread_count = count;
  private_memory = allocate(count, job->local_bytes + job->register_bytes + 1);
  for (u32 i = 0; i < count; i++) {
    threads[i] = (Thread){i, i % 32, {i % block[0], i / block[0] % block[1], i / block[0] / block[1]}};
    threads[i].local = private_memory + (u64)i * job->local_bytes;
    threads[i].registers = private_memory + (u64)count * job->local_bytes + (u64)i * job->register_bytes;
  }
}

static void run_blocks(bool backwards) {
  u32 *grid = launch.grid, *ctaid = launch.ctaid;
  u64 count = (u64)grid[0] * grid[1] * grid[2], before = launch.work;
  for (u64 i = 0; i < count; i++) {
    ctaid[0] = i % grid[0], ctaid[1] = i / grid[0] % grid[1], ctaid[2] = i / grid[0] / grid[1];
    run_block(threads, thread_count, backwards);
    // Give up early, once enough blocks have run to foresee the rest.
    double spent = launch.work - before, foreseen = spent / (i + 1) * count;
    if (launch.work > work_limit || (spent > work_limit / 100 && foreseen > 1.5 * work_limit))
      stop(NULL, TOO_LARGE, 0);
  }
}

// Runs the whole grid from the memory that it began with. Returns whether it came to its end.
static bool attempt(u8 undefined, bool backwards) {
  if (setjmp(escape) == STOPPED) return false;
  if (!threads) make_threads(), open_memory();
  undo_writes();
  fill = undefined;
  run_blocks(backwards);
  return true;
}

// Whether another order, or another undefined value, changes the result. If so, it is reported.
static bool matters(Finding suspect, u8 undefined, bool backwards, u64 digest) {
  if (attempt(undefined, backwards) && digest_of_writes() == digest) return false;
  if (job->finding.kind != TOO_LARGE) job->finding = suspect;
  return true;
}

static void try_suspects(void) {
  Finding race = job->race, unset = job->unset;
  if (!race.kind && !unset.kind) return;
  u64 digest = digest_of_writes();
  if (race.kind && matters(race, FILLS[0], true, digest)) return;
  if (race.kind && race.other_site == unset.site) unset = race;  // the load came too early
  for (u32 i = 1; unset.kind && i < sizeof FILLS; i++)
    if (matters(unset, FILLS[i], false, digest)) return;
}

__attribute__((visibility("default"))) void execute(Job *given) {
  job = given, launch = job->launch, work_limit = launch.work_limit;
  launch.work_limit = MIN(work_limit, CHECKPOINT), watch.visits = 0;
  threads = NULL, private_memory = NULL, thread_count = 0, now = 0;
  if (attempt(FILLS[0], false)) try_suspects();
  job->launch.work = launch.work;
  close_memory();
  for (u32 i = 0; i < thread_count; i++) free(threads[i].copies);
  free(threads), free(private_memory);
}
