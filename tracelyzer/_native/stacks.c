/* Spans in order of their starts. Any times are safe. */

#include <stdint.h>

#define NONE (-1)

/* The latest span still open at a time, from one that began before it and those around that. */
static int64_t still_open(const int64_t *end, const int64_t *around, int64_t span, int64_t time)
{
    while (span != NONE && end[span] <= time)
        span = around[span];
    return span;
}

void enclosing(const int64_t *start, const int64_t *end, int64_t count, int64_t *around)
{
    for (int64_t span = 0; span < count; span++)
        around[span] = still_open(end, around, span - 1, start[span]);
}

/* Each time at which the latest open span changes, and that span. There is room for two changes a
   span: each change either opens a span or closes one. Returns how many there are. */
int64_t innermost(
    const int64_t *start, const int64_t *end, const int64_t *around, int64_t count, int64_t *times,
    int64_t *owners)
{
    int64_t changes = 0, owner = NONE;
    for (int64_t span = 0; span <= count; span++) {
        while (owner != NONE && changes < 2 * count &&
               (span == count || end[owner] < start[span])) {
            times[changes] = end[owner];
            owner = owners[changes] = still_open(end, around, around[owner], end[owner]);
            changes++;
        }
        if (span < count && changes < 2 * count) {
            changes -= changes && times[changes - 1] == start[span];
            times[changes] = start[span];
            owner = owners[changes++] = span;
        }
    }
    return changes;
}
