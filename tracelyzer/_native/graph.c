/* The replay's graph under one case. Its indices were made by `Graph`, and are trusted.

   Each sum is taken in the order that numpy takes it, so that the times are the same to the bit. */

#include <math.h>
#include <stdint.h>

/* NaN is less than any number. */
static double greater(double one, double other)
{
    return one > other || other != other ? one : other;
}

/* Each point's distance along the chains. */
void add_up(
    const double *factors, const int64_t *kind, const double *ns, int64_t count, double *along)
{
    double total = 0;
    for (int64_t point = 0; point < count; point++)
        along[point] = total += factors[kind[point]] * ns[point];
}

/* Each node's time. A node is reached by some edges, and an edge is as long as its longest link.
   Node 0 is the origin. A link of a negative kind has no length of its own. */
void solve(
    const double *factors, const double *along, const int64_t *kind, const double *ns,
    const int64_t *source, const int64_t *target, const int64_t *first_link, const int64_t *left,
    const int64_t *reached, const int64_t *tail, const int64_t *first_edge, int64_t nodes,
    double *times)
{
    times[0] = 0;
    for (int64_t node = 1; node < nodes; node++) {
        double latest = NAN;
        for (int64_t edge = first_edge[node]; edge < first_edge[node + 1]; edge++) {
            double longest = NAN;
            for (int64_t link = first_link[edge]; link < first_link[edge + 1]; link++) {
                double own = (kind[link] < 0 ? 0 : factors[kind[link]]) * ns[link];
                longest = greater(longest, own + (along[source[link]] - along[target[link]]));
            }
            double weight = longest + (along[reached[edge]] - along[left[edge]]);
            latest = greater(latest, times[tail[edge]] + weight);
        }
        times[node] = latest;
    }
}

/* Each node's depth below the origin, which is node `count`. `level` begins as zeros, `waiting` has
   the number of edges into each node, and `ready` has room for every node. */
void find_levels(
    const int64_t *first, const int64_t *heads, const int64_t *before, const int64_t *by_time,
    int64_t count, int64_t *waiting, int64_t *ready, int64_t *level)
{
    int64_t held = 0;
    ready[held++] = count;
    for (int64_t turn = 0; turn <= count; turn++) {
        int64_t earliest = turn ? by_time[turn - 1] : count;
        while (held || waiting[earliest] > 0) {
            int64_t node = held ? ready[--held] : earliest;
            while (waiting[node] > 0 && waiting[before[node]] > 0)
                node = before[node];
            waiting[node] = 0;
            for (int64_t edge = first[node]; edge < first[node + 1]; edge++) {
                int64_t after = heads[edge];
                if (waiting[after] > 0) {
                    if (level[after] <= level[node])
                        level[after] = level[node] + 1;
                    if (!--waiting[after])
                        ready[held++] = after;
                }
            }
        }
    }
}
