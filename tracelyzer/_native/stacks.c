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

/* Adds to a track, in place of any change at the same time. Returns how many it then has. */
static int64_t changed(int64_t *times, int64_t *values, int64_t count, int64_t time, int64_t value)
{
    count -= count > 1 && times[count - 1] == time;
    times[count] = time;
    values[count] = value;
    return count + (values[count - 1] != value);
}

/* The value of the latest open span, as a track whose first change is given. There is room for two
   more a span. Returns how many there are, or NONE unless of two that begin together the longer
   comes first. */
int64_t innermost(
    const int64_t *start, const int64_t *end, const int64_t *value, int64_t count, int64_t *around,
    int64_t *times, int64_t *values)
{
    int64_t changes = 1, owner = NONE;
    for (int64_t span = 0; span <= count; span++) {
        if (span < count && end[span] <= start[span])
            continue;
        if (span < count && owner != NONE
            && (start[span] == start[owner] ? end[span] > end[owner] : start[span] < start[owner]))
            return NONE;
        while (owner != NONE && (span == count || end[owner] <= start[span])) {
            int64_t time = end[owner];
            owner = still_open(end, around, around[owner], time);
            changes = changed(times, values, changes, time, owner == NONE ? NONE : value[owner]);
        }
        if (span < count) {
            around[span] = owner;
            owner = span;
            changes = changed(times, values, changes, start[span], value[span]);
        }
    }
    return changes;
}

/* Joins those that touch. Returns how many are left, or NONE if they are not in order. */
int64_t merge(
    const int64_t *start, const int64_t *end, int64_t count, int64_t *opened, int64_t *closed)
{
    int64_t last = NONE;
    for (int64_t span = 0; span < count; span++) {
        if (span && start[span] < start[span - 1])
            return NONE;
        int64_t reach = span ? closed[last] : end[span];
        if (!span || start[span] > reach)
            opened[++last] = start[span];
        closed[last] = end[span] > reach ? end[span] : reach;
    }
    return last + 1;
}
