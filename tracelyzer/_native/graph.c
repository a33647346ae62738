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
