/* Text from a trace. Nothing here trusts it, or a place in it. */

#include <stdint.h>
#include <string.h>

#define NONE (-1)
#define EACH(byte) (UINT64_C(0x0101010101010101) * (byte))

static uint64_t word_at(const uint8_t *bytes)
{
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

/* Both searches give the first place of a mark that ends by `end`, or NONE. */
static int64_t find_by_first(
    const uint8_t *text, int64_t at, int64_t end, const uint8_t *mark, int64_t size)
{
    for (; at + size <= end; at++) {
        const uint8_t *near = memchr(text + at, mark[0], (size_t)(end - size - at + 1));
        if (!near)
            break;
        at = near - text;
        if (near[size - 1] == mark[size - 1] && !memcmp(near, mark, (size_t)size))
            return at;
    }
    return NONE;
}

/* For a mark of four bytes, each of which is common. It looks at eight places at once. */
static int64_t find_short(const uint8_t *text, int64_t at, int64_t end, const uint8_t *mark)
{
    for (; at + 11 <= end; at += 8) {
        uint64_t differs = 0;
        for (int n = 0; n < 4; n++)
            differs |= word_at(text + at + n) ^ EACH(mark[n]);
        if ((differs - EACH(1)) & ~differs & EACH(0x80)) /* some byte is zero */
            break;
    }
    for (; at + 4 <= end; at++)
        if (!memcmp(text + at, mark, 4))
            return at;
    return NONE;
}

/* Places of the opening and the short mark, in turns. Returns how many there are. */
int64_t find_marks(
    const uint8_t *text, int64_t at, int64_t end, const uint8_t *opening, int64_t size,
    const uint8_t *mark, int64_t *places, int64_t room)
{
    int64_t count = 0;
    while (count < room) {
        at = count % 2 ? find_short(text, at, end, mark)
                       : find_by_first(text, at, end, opening, size);
        if (at == NONE)
            break;
        places[count] = at;
        at += count++ % 2 ? 4 : size;
    }
    return count;
}

/* A shape is four times the digits before the end, plus the decimals after it. */
void read_numbers(
    const uint8_t *text, int64_t size, const int64_t *ends, const int64_t *shapes, int64_t count,
    int64_t *wholes, double *fractions)
{
    static const double SCALES[] = {1, 10, 100, 1000};
    for (int64_t row = 0; row < count; row++) {
        int64_t end = ends[row], digits = shapes[row] >> 2, decimals = shapes[row] & 3;
        int64_t whole = 0, fraction = 0;
        if (digits > 0 && digits <= 16 && end >= digits && end < size - decimals) {
            for (int64_t at = end - digits; at < end; at++)
                whole = 10 * whole + (text[at] & 15);
            for (int64_t at = end + 1; at <= end + decimals; at++)
                fraction = 10 * fraction + (text[at] & 15);
        }
        wholes[row] = whole;
        fractions[row] = (double)fraction / SCALES[decimals];
    }
}

/* A pool of words begins as zeros. It holds a header, then each bucket's latest entry, and then
   the entries. Each of those is a header, and its stretch padded with zeros. */
enum { USED, ENTRIES, BUCKETS };
enum { EARLIER, HASH, LENGTH, NUMBER, WORDS };
enum { BLOCK = 32, BUCKET_BITS = 14, LONGEST_CHAIN = 64 };
enum { FIRST_ENTRY = BUCKETS + (1 << BUCKET_BITS) };

/* Copies a stretch, of which a block more may be read, in whole blocks. Returns its hash. */
static uint64_t copy_blocks(const uint8_t *from, int64_t length, int any_digits, uint64_t *to)
{
    const uint64_t odd = UINT64_C(0x9e3779b97f4a7c15);
    const uint8_t digits = any_digits ? 10 : 0;
    uint64_t hash = 0;
    for (; length > 0; length -= BLOCK, from += BLOCK, to += BLOCK / 8) {
        uint8_t block[BLOCK], wanted = length < BLOCK ? (uint8_t)length : BLOCK;
        for (uint8_t n = 0; n < BLOCK; n++) {
            uint8_t byte = from[n];
            byte = (uint8_t)(byte - '0') < digits ? '0' : byte;
            block[n] = n < wanted ? byte : 0;
        }
        memcpy(to, block, BLOCK);
        for (int n = 0; n < BLOCK / 8; n++)
            hash = (hash << 23 | hash >> 41) + to[n] * odd;
    }
    return (hash ^ hash >> 32) * odd;
}

/* Numbers stretches so that equal ones get one number, or NONE where it cannot tell quickly.
   Returns how many it did before the pool was full. */
int64_t number_stretches(
    const uint8_t *text, int64_t size, const int64_t *starts, const int64_t *ends, int64_t count,
    int64_t any_digits, uint64_t *pool, int64_t room, int64_t *numbers, uint8_t *is_new)
{
    for (int64_t row = 0; row < count; row++) {
        numbers[row] = NONE;
        is_new[row] = 0;
        if (starts[row] < 0 || ends[row] < starts[row] || ends[row] > size - BLOCK)
            continue;
        int64_t length = ends[row] - starts[row];
        int64_t needed = WORDS + (length + BLOCK - 1) / BLOCK * (BLOCK / 8);
        if (FIRST_ENTRY + needed > room || (int64_t)pool[USED] > room - FIRST_ENTRY - needed)
            return row;
        uint64_t *draft = pool + FIRST_ENTRY + pool[USED];
        draft[HASH] = copy_blocks(text + starts[row], length, any_digits != 0, draft + WORDS);
        draft[LENGTH] = (uint64_t)length;

        uint64_t *bucket = pool + BUCKETS + (draft[HASH] >> (64 - BUCKET_BITS)), at = *bucket;
        for (int tried = 0; at && tried < LONGEST_CHAIN; at = pool[at + EARLIER], tried++) {
            const uint64_t *known = pool + at;
            if (known[HASH] == draft[HASH] && known[LENGTH] == draft[LENGTH]
                && !memcmp(known + WORDS, draft + WORDS, (size_t)length)) {
                numbers[row] = (int64_t)known[NUMBER];
                break;
            }
        }
        if (!at) {
            draft[EARLIER] = *bucket;
            draft[NUMBER] = pool[ENTRIES]++;
            *bucket = FIRST_ENTRY + pool[USED];
            pool[USED] += (uint64_t)needed;
            numbers[row] = (int64_t)draft[NUMBER];
            is_new[row] = 1;
        }
    }
    return count;
}
