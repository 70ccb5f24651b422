// Loads, stores and atomics, each checked for bounds, alignment and races.
#include <stdlib.h>
#include <string.h>

#include "engine.h"

enum { WINDOW_BITS = 24, MOST_WINDOWS = 255 };  // each shared variable has a window of addresses
enum { MOST_WRITTEN = 256 << 20 };  // bytes of one storage, whose copy and cells take 5 to 17 times that

static struct {
  u8 *bytes;
  Cell *cells;
} windows[MOST_WINDOWS];

// A stamp says who made an access and when: the time, the thread, a detail and the site.
enum { TIME_SHIFT = 30, THREAD_SHIFT = 20, DETAIL_SHIFT = 18 };
enum WriteDetail { CHANGED, UNCHANGED, ATOMICALLY, UNDER_WAY };
enum ReadDetail { ONE_THREAD, ONE_WARP, SEVERAL_WARPS };
#define TIME(stamp) ((stamp) >> TIME_SHIFT)
#define THREAD(stamp) ((u32)((stamp) >> THREAD_SHIFT) & 1023)
#define DETAIL(stamp) ((u32)((stamp) >> DETAIL_SHIFT) & 3)
#define SITE(stamp) ((u32)(stamp) & ((1 << DETAIL_SHIFT) - 1))

INLINE u64 stamp(Thread *t, u32 detail, u32 site) {
  return now << TIME_SHIFT | t->index << THREAD_SHIFT | detail << DETAIL_SHIFT | site;
}

// One access, and the place that it reaches.
typedef struct {
  Thread *t;
  u64 address;
  u32 size, site, access;
} Request;

typedef struct {
  u8 *bytes;
  Cell *cells;  // none where nothing can race
  u32 granule;
  bool shared;
} Place;

static Finding finding_of(const Request *r, enum Kind kind) {
  Finding finding = finding_at(r->t, kind, r->site);
  finding.address = r->address, finding.access = r->access;
  return finding;
}

static __attribute__((cold)) _Noreturn void fault(Request r, enum Kind kind) {
  report(finding_of(&r, kind));
}

void misaligned(Thread *t, u64 address, enum Access access, u32 site) {
  fault((Request){t, address, 0, site, access}, MISALIGNED);
}

// Within a block a racing load is often thrown away, so it is only a suspect.
static __attribute__((cold)) void race(Request r, u64 other, enum Access access) {
  bool suspect = TIME(other) >= block_start && (r.access == LOAD || access == LOAD);
  if (suspect && job->race.kind) return;
  Finding finding = finding_of(&r, RACE);
  finding.other_site = SITE(other), finding.other_access = access;
  finding.other_thread = THREAD(other) == r.t->index ? OTHER_THREADS : (s32)THREAD(other);
  if (TIME(other) < block_start) finding.other_thread = OTHER_BLOCK;
  if (!suspect) report(finding);
  job->race = finding;
}

// Whether a GPU could make that earlier access after this thread's. `spread` is a ReadDetail.
INLINE bool is_unordered(Thread *t, u64 earlier, u32 spread, bool shared) {
  if (TIME(earlier) < block_start) return earlier && !shared && !block_ordered;
  if (TIME(earlier) < t->block_time || t->ordered) return false;
  if (spread == SEVERAL_WARPS || THREAD(earlier) / 32 != t->index / 32) return true;
  return (spread == ONE_WARP || THREAD(earlier) != t->index) && TIME(earlier) >= t->warp_time;
}

static u32 tag_by_address(u64 address) {
  for (u32 i = 0; i < job->buffer_count; i++)
    if (job->buffers[i].low <= address && address < job->buffers[i].high) return i + 1;
  return job->find_buffer(address);
}

static void begin_writing(Storage *storage) {
  if (storage->read && !storage->tracked) {  // its loads so far went unrecorded
    storage->tracked = true;
    start_again();
  }
  if (storage->size > MOST_WRITTEN) stop(NULL, TOO_LARGE, 0);
  storage->backup = memcpy(allocate(storage->size, 1), (void *)storage->start, storage->size);
  storage->written = storage->tracked = true;
  launch.work += storage->size / 4;
}

static inline __attribute__((always_inline)) Place locate(Request r) {
  u64 tag = TAG(r.address), address = r.address - (tag << 48);
  if (tag == TAG(SHARED)) {
    u64 window = (address >> WINDOW_BITS) - 1, offset = address & ((1 << WINDOW_BITS) - 1);
    if (window >= job->shared_count || offset + r.size > job->shared_sizes[window])
      fault(r, OUT_OF_BOUNDS);
    if (address & (r.size - 1)) fault(r, MISALIGNED);
    Cell *cells = windows[window].cells + (offset >> job->shared_granule);
    return (Place){windows[window].bytes + offset, cells, job->shared_granule, true};
  }
  if (tag == TAG(LOCAL)) {
    if (address >= job->local_bytes || address + r.size > job->local_bytes) fault(r, OUT_OF_BOUNDS);
    if (address & (r.size - 1)) fault(r, MISALIGNED);
    return (Place){r.t->local + address};
  }
  if (tag - 1 >= job->buffer_count) {  // as from a table of pointers
    if (!(tag = tag_by_address(address))) fault(r, STRAY);
    r.address = address + (tag << 48);
  }
  Buffer *buffer = &job->buffers[tag - 1];
  Storage *storage = buffer->storage;
  if ((s64)address < (s64)buffer->low || address + r.size > buffer->high) fault(r, OUT_OF_BOUNDS);
  if (address & (r.size - 1)) fault(r, MISALIGNED);
  if (r.access != LOAD) {
    if (buffer->has_gaps && !buffer->gaps) job->map_gaps(tag);
    if (buffer->has_gaps && memchr(buffer->gaps + (address - buffer->low), true, r.size))
      fault(r, IN_GAP);
    if (!storage->written) begin_writing(storage);
  }
  if (r.access != STORE) storage->read = true;
  if (!storage->tracked) return (Place){(u8 *)address};
  u32 granule = job->global_granule;
  if (!storage->cells) storage->cells = allocate((storage->size >> granule) + 1, sizeof(Cell));
  return (Place){(u8 *)address, storage->cells + ((address - storage->start) >> granule), granule};
}

INLINE bool is_unset(const Place *place, const Cell *cell) {
  return place->shared && (TIME(cell->write) < block_start || DETAIL(cell->write) == UNDER_WAY);
}

static __attribute__((cold)) void read_unset(Request r, u8 *bytes, u32 granule) {
  memset(bytes, fill, MIN(r.size, 1u << granule));
  if (!job->unset.kind) job->unset = finding_of(&r, UNSET_SHARED);
}

#define EACH_CELL(place, size) \
  for (u32 offset = 0; place.cells && offset < size; offset += 1 << place.granule, place.cells++)

const void *load(Thread *t, u64 address, u32 size, u32 site) {
  Request r = {t, address, size, site, LOAD};
  Place place = locate(r);
  EACH_CELL(place, size) {
    u64 write = place.cells->write, read = place.cells->read;
    if (is_unset(&place, place.cells)) read_unset(r, place.bytes + offset, place.granule);
    else if (DETAIL(write) == CHANGED && is_unordered(t, write, ONE_THREAD, place.shared))
      race(r, write, STORE);

    u32 spread = ONE_THREAD;
    if (is_unordered(t, read, DETAIL(read), place.shared)) {
      if (TIME(read) < block_start) continue;  // another block's load races with any store
      bool same_warp = DETAIL(read) != SEVERAL_WARPS && THREAD(read) / 32 == t->index / 32;
      spread = same_warp ? ONE_WARP : SEVERAL_WARPS;
    }
    place.cells->read = stamp(t, spread, site);
  }
  return place.bytes;
}

// Stores of the value that is there already race with nothing.
INLINE void record_write(Request r, const Place *place, enum WriteDetail detail) {
  u64 write = place->cells->write, read = place->cells->read;
  bool both_atomic = detail == ATOMICALLY && DETAIL(write) == ATOMICALLY;
  bool copies = detail == UNDER_WAY || DETAIL(write) == UNDER_WAY;  // compared when they land
  if (detail != UNCHANGED && !both_atomic && !copies &&
      is_unordered(r.t, write, ONE_THREAD, place->shared))
    race(r, write, DETAIL(write) == ATOMICALLY ? ATOMIC : STORE);
  if ((detail == CHANGED || detail == UNDER_WAY) &&
      is_unordered(r.t, read, DETAIL(read), place->shared))
    race(r, read, LOAD);
  // A plain store stays on record for as long as another thread's atomic could race with it.
  bool exposed = place->shared ? TIME(write) >= r.t->block_time : write && !block_ordered;
  if (detail == ATOMICALLY && !both_atomic && exposed) return;
  place->cells->write = stamp(r.t, detail, r.site);
}

void store(Thread *t, u64 address, u32 size, u32 site, const void *data, enum Access access) {
  Request r = {t, address, size, site, STORE};
  Place place = locate(r);
  EACH_CELL(place, size) {
    bool changed = is_unset(&place, place.cells);
    for (u32 i = offset; i < offset + (1 << place.granule); i++)
      changed |= place.bytes[i] != ((const u8 *)data)[i];
    launch.changes += changed;
    record_write(r, &place, access == ATOMIC ? ATOMICALLY : changed ? CHANGED : UNCHANGED);
  }
  if (size == 4) memcpy(place.bytes, data, 4);  // inlined
  else memcpy(place.bytes, data, size);
}

void *atomic(Thread *t, u64 address, u32 size, u32 site) {
  Request r = {t, address, size, site, ATOMIC};
  launch.changes++;
  Place place = locate(r);
  EACH_CELL(place, size) {
    if (is_unset(&place, place.cells)) read_unset(r, place.bytes + offset, place.granule);
    record_write(r, &place, ATOMICALLY);
  }
  return place.bytes;
}

// The thread acts on an atomic's result. That is how locks and counters are written, so its
// accesses are taken as ordered up to the next barrier, and its block's after other blocks'.
void order(Thread *t, u64 address) {
  t->ordered = true, launch.changes++;
  block_ordered |= TAG(address) != TAG(SHARED);
}

// A tag means nothing to a later launch, so a pointer is stored without it.
u64 untagged(u64 value) {
  u64 tag = TAG(value), address = value - (tag << 48);
  if (tag - 1 >= job->buffer_count) return value;
  Buffer *buffer = &job->buffers[tag - 1];
  return buffer->low <= address && address <= buffer->high ? address : value;
}

// The destination is undefined from now until the thread has waited for the copy.
void copy_async(Thread *t, u64 to, u64 from, u32 size, u32 filled, u32 site) {
  if (t->copy_count == t->copy_capacity) {
    Copy *longer = allocate(t->copy_capacity = 2 * t->copy_count + 16, sizeof(Copy));
    if (t->copies) memcpy(longer, t->copies, t->copy_count * sizeof(Copy));
    free(t->copies);
    t->copies = longer;
  }
  Copy *copy = &t->copies[t->copy_count++];
  *copy = (Copy){to, size, site, t->copy_group};
  if (filled && from & (size - 1)) misaligned(t, from, LOAD, site);
  if (filled >= size) memcpy(copy->data, load(t, from, size, site), size);
  else for (u32 i = 0; i < filled; i++) copy->data[i] = *(const u8 *)load(t, from + i, 1, site);

  Request r = {t, to, size, site, STORE};
  Place place = locate(r);
  EACH_CELL(place, size) record_write(r, &place, UNDER_WAY);
}

void await_copies(Thread *t, u32 groups_left) {
  u32 done = 0;
  for (; done < t->copy_count && t->copies[done].group + groups_left < t->copy_group; done++) {
    Copy *copy = &t->copies[done];
    store(t, copy->address, copy->size, copy->site, copy->data, STORE);
  }
  if (done) memmove(t->copies, t->copies + done, (t->copy_count -= done) * sizeof(Copy));
}

void open_memory(void) {
  for (u32 i = 0; i < job->shared_count; i++) {
    windows[i].bytes = allocate(job->shared_sizes[i] + 1, 1);
    windows[i].cells = allocate((job->shared_sizes[i] >> job->shared_granule) + 1, sizeof(Cell));
  }
}

#define EACH_STORAGE(storage) \
  for (Buffer *b = job->buffers; b < job->buffers + job->buffer_count && (storage = b->storage); b++)

static void forget(Storage *storage) {
  free(storage->backup), free(storage->cells);
  storage->backup = NULL, storage->cells = NULL;
}

void undo_writes(void) {
  Storage *storage;
  EACH_STORAGE(storage) {
    if (storage->backup) memcpy((void *)storage->start, storage->backup, storage->size);
    forget(storage);
    storage->read = storage->written = false;
  }
}

u64 digest_of_writes(void) {
  Storage *storage;
  u64 digest = 0;
  EACH_STORAGE(storage) {
    if (storage->written) digest = hash(digest, (void *)storage->start, storage->size);
  }
  return digest;
}

void close_memory(void) {
  Storage *storage;
  EACH_STORAGE(storage) forget(storage);
  for (u32 i = 0; i < job->shared_count; i++) {
    free(windows[i].bytes), free(windows[i].cells);
    windows[i].bytes = NULL, windows[i].cells = NULL;
  }
}
