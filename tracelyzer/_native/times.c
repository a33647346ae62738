/* Times. Where they should be in order, any others are safe too, but give nonsense. */

#include <math.h>
#include <stdint.h>

#define NONE (-1)

/* How many known times lie before each, or also at it. A search gallops on from the last answer. */
void counts_before(
    const int64_t *known, int64_t size, const int64_t *times, int64_t count, int64_t also_at,
    int64_t *counts)
{
#define IS_BEFORE(place) (also_at ? known[place] <= time : known[place] < time)
    int64_t low = 0;
    for (int64_t row = 0; row < count; row++) {
        int64_t time = times[row], high = low, step = 1;
        for (; low > 0 && !IS_BEFORE(low - 1); step *= 2) {
            high = low - 1;
            low = low > step ? low - step : 0;
        }
        for (; high < size && IS_BEFORE(high); step *= 2) {
            low = high + 1;
            high = size - high > step ? high + step : size;
        }
        while (low < high) {
            int64_t middle = low + (high - low) / 2;
            if (IS_BEFORE(middle))
                low = middle + 1;
            else
                high = middle;
        }
        counts[row] = low;
    }
}

/* One track, with another showing where it is silent. There is room for the changes of both.
   Returns how many are left. */
int64_t over(
    const int64_t *upper_times, const int64_t *upper_values, int64_t uppers,
    const int64_t *lower_times, const int64_t *lower_values, int64_t lowers, int64_t *times,
    int64_t *values)
{
    int64_t upper = 0, lower = 0, above = NONE, below = NONE, count = 0;
    while (upper < uppers || lower < lowers) {
        int is_upper =
            lower == lowers || (upper < uppers && upper_times[upper] < lower_times[lower]);
        int64_t time = is_upper ? upper_times[upper] : lower_times[lower];
        while (upper < uppers && upper_times[upper] == time)
            above = upper_values[upper++];
        while (lower < lowers && lower_times[lower] == time)
            below = lower_values[lower++];
        times[count] = time;
        values[count] = above == NONE ? below : above;
        count += !count || values[count] != values[count - 1];
    }
    return count;
}

/* To the nearest, and to the even one from a half. */
static int64_t rounded(double number)
{
    int64_t whole = (int64_t)number;
    double rest = fabs(number - (double)whole);
    int64_t further = (rest > 0.5) | ((rest == 0.5) & whole);
    return number < 0 ? whole - further : whole + further;
}

/* Nanoseconds, or NONE for NaN and for microseconds as far from zero as `limit`, below 9e15. */
void nanoseconds(const double *microseconds, int64_t count, int64_t limit, int64_t *exact)
{
    for (int64_t row = 0; row < count; row++) {
        double time = microseconds[row];
        exact[row] = NONE;
        if (fabs(time) < (double)limit) {
            int64_t whole = (int64_t)time;
            exact[row] = 1000 * whole + rounded((time - (double)whole) * 1000);
        }
    }
}

/* How much of some sorted, disjoint intervals lies before each of some times in order. Returns
   NONE if those are not in order. */
int64_t covered_before(
    const int64_t *start, const int64_t *end, int64_t size, const int64_t *times, int64_t count,
    int64_t *covered)
{
    uint64_t total = 0;
    for (int64_t row = 0, next = 0; row < count; row++) {
        int64_t time = times[row];
        if (row && time < times[row - 1])
            return NONE;
        for (; next < size && start[next] <= time; next++)
            total += (uint64_t)end[next] - (uint64_t)start[next];
        int is_open = next && end[next - 1] > time;
        covered[row] = (int64_t)(total - (is_open ? (uint64_t)end[next - 1] - (uint64_t)time : 0));
    }
    return count;
}
