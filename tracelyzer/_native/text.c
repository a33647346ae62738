/* Text from a trace. Nothing here trusts it, or a place in it. */

#include <math.h>
#include <stdint.h>
#include <string.h>

#define NONE (-1)
#define ODD UINT64_C(0x9e3779b97f4a7c15)

/* Compilers turn a loop over so many bytes into a few vector instructions. */
enum { BLOCK = 32 };

/* A piece of text outgrows the cache, so some lines of it are asked for early. That is safe for
   any address. */
enum { BYTES_AHEAD = 4096, ROWS_AHEAD = 16, LINE = 64 };

static void fetch(const uint8_t *text, int64_t at, int lines)
{
#ifdef __GNUC__
    for (int line = 0; line < lines; line++)
        __builtin_prefetch((const void *)((uintptr_t)text + (uintptr_t)at + LINE * line));
#endif
}

static uint64_t word_at(const uint8_t *bytes)
{
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

static int any_of(const uint8_t *block)
{
    return (word_at(block) | word_at(block + 8) | word_at(block + 16) | word_at(block + 24)) != 0;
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

/* For a mark of four bytes, each of which is common. It looks at a block of places at once. */
static int64_t find_short(const uint8_t *text, int64_t at, int64_t end, const uint8_t *mark)
{
    for (; at + BLOCK + 3 <= end; at += BLOCK) {
        uint8_t begins[BLOCK];
        const uint8_t *near = text + at;
        for (int n = 0; n < BLOCK; n++)
            begins[n] = (near[n] == mark[0]) & (near[n + 1] == mark[1]) & (near[n + 2] == mark[2])
                        & (near[n + 3] == mark[3]);
        if (any_of(begins))
            return at + ((const uint8_t *)memchr(begins, 1, BLOCK) - begins);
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
        fetch(text, at + BYTES_AHEAD, 3);
        at += count++ % 2 ? 4 : size;
    }
    return count;
}

/* A shape is four times the digits before the end, plus the decimals after it. Returns the whole
   part, or NONE if there is no such number. */
static int64_t number_at(
    const uint8_t *text, int64_t size, int64_t end, int64_t shape, double *fraction)
{
    static const double SCALES[] = {1, 10, 100, 1000};
    int64_t digits = shape >> 2, decimals = shape & 3, whole = 0, rest = 0;
    if (digits <= 0 || digits > 16 || end < digits || end >= size - decimals)
        return NONE;
    for (int64_t at = end - digits; at < end; at++)
        whole = 10 * whole + (text[at] & 15);
    for (int64_t at = end + 1; at <= end + decimals; at++)
        rest = 10 * rest + (text[at] & 15);
    *fraction = (double)rest / SCALES[decimals];
    return whole;
}

/* Reads the numbers of stretches, each of which is of one of some forms. For each form, `places`
   has each number's end within the stretch, and its shape. Each number fills a row of `count`
   wholes and values. A value is NaN where there is none, and negative after a leading zero. */
void read_numbers(
    const uint8_t *text, int64_t size, const int64_t *starts, const int64_t *form_of, int64_t count,
    const int64_t *places, int64_t forms, int64_t numbers, int64_t *wholes, double *values)
{
    for (int64_t row = 0; row < count; row++) {
        if (row + ROWS_AHEAD < count)
            fetch(text, starts[row + ROWS_AHEAD], 2);
        int is_known = (uint64_t)form_of[row] < (uint64_t)forms;
        for (int64_t number = 0; number < numbers; number++) {
            int64_t whole = NONE;
            double fraction = 0, value = NAN;
            if (is_known) {
                const int64_t *place = places + 2 * (form_of[row] * numbers + number);
                int64_t end = (int64_t)((uint64_t)starts[row] + (uint64_t)place[0]);
                if ((whole = number_at(text, size, end, place[1], &fraction)) != NONE) {
                    int64_t digits = place[1] >> 2;
                    value = digits > 1 && text[end - digits] == '0' ? -1 : fraction + (double)whole;
                }
            }
            wholes[number * count + row] = whole;
            values[number * count + row] = value;
        }
    }
}

/* A pool of words begins as zeros. It holds a header, each bucket's latest entry, each guess's, and
   then the entries. Each of those is a header, and its stretch padded with zeros. */
enum { USED, ENTRIES, BUCKETS };
enum { EARLIER, HASH, LENGTH, NUMBER, WORDS };
enum { BUCKET_BITS = 14, GUESS_BITS = 12, LONGEST_CHAIN = 64 };
enum { GUESSES = BUCKETS + (1 << BUCKET_BITS), FIRST_ENTRY = GUESSES + (1 << GUESS_BITS) };

/* With ten `digits` each digit becomes a zero, and with none it stays. */
static uint8_t plain(uint8_t byte, uint8_t digits)
{
    return (uint8_t)(byte - '0') < digits ? '0' : byte;
}

/* Whether a stretch of a block or more is like a known one of its length. */
static int is_like(const uint8_t *from, int64_t length, uint8_t digits, const uint8_t *known)
{
    if (!digits)
        return !memcmp(from, known, (size_t)length);
    uint8_t differs[BLOCK];
    for (int n = 0; n < BLOCK; n++)
        differs[n] = plain(from[length - BLOCK + n], digits) ^ known[length - BLOCK + n];
    for (; length > BLOCK; length -= BLOCK, from += BLOCK, known += BLOCK)
        for (int n = 0; n < BLOCK; n++)
            differs[n] |= plain(from[n], digits) ^ known[n];
    return !any_of(differs);
}

/* Copies a stretch, of which a block more may be read, in whole blocks. Returns its hash. */
static uint64_t copy_blocks(const uint8_t *from, int64_t length, uint8_t digits, uint64_t *to)
{
    uint64_t hash = 0;
    for (; length > 0; length -= BLOCK, from += BLOCK, to += BLOCK / 8) {
        uint8_t block[BLOCK], wanted = length < BLOCK ? (uint8_t)length : BLOCK;
        for (uint8_t n = 0; n < BLOCK; n++) {
            uint8_t byte = plain(from[n], digits);
            block[n] = n < wanted ? byte : 0;
        }
        memcpy(to, block, BLOCK);
        for (int n = 0; n < BLOCK / 8; n++)
            hash = (hash << 23 | hash >> 41) + to[n] * ODD;
    }
    return (hash ^ hash >> 32) * ODD;
}

/* A stretch's entry, which is added if need be, or 0 if too many have its bucket. */
static uint64_t entry_of(
    const uint8_t *from, int64_t length, uint8_t digits, uint64_t *pool, int64_t needed)
{
    uint64_t *draft = pool + FIRST_ENTRY + pool[USED];
    draft[HASH] = copy_blocks(from, length, digits, draft + WORDS);
    draft[LENGTH] = (uint64_t)length;

    uint64_t *bucket = pool + BUCKETS + (draft[HASH] >> (64 - BUCKET_BITS));
    int tried = 0;
    for (uint64_t at = *bucket; at; at = pool[at + EARLIER]) {
        const uint64_t *known = pool + at;
        if (tried++ == LONGEST_CHAIN)
            return 0;
        if (known[HASH] == draft[HASH] && known[LENGTH] == draft[LENGTH]
            && !memcmp(known + WORDS, draft + WORDS, (size_t)length))
            return at;
    }
    draft[EARLIER] = *bucket;
    draft[NUMBER] = pool[ENTRIES]++;
    *bucket = FIRST_ENTRY + pool[USED];
    pool[USED] += (uint64_t)needed;
    return *bucket;
}

/* Numbers stretches so that equal ones get one number, or NONE where it cannot tell quickly.
   Returns how many it did before the pool was full.

   Code repeats itself, so nine stretches in ten need no hash: they are the one of their length
   that last followed the stretch before them. */
int64_t number_stretches(
    const uint8_t *text, int64_t size, const int64_t *starts, const int64_t *ends, int64_t count,
    int64_t any_digits, uint64_t *pool, int64_t room, int64_t *numbers, uint8_t *is_new)
{
    const uint8_t digits = any_digits ? 10 : 0;
    uint64_t entry = 0;
    for (int64_t row = 0; row < count; row++) {
        numbers[row] = NONE;
        is_new[row] = 0;
        if (starts[row] < 0 || ends[row] < starts[row] || ends[row] > size - BLOCK)
            continue;
        if (row + ROWS_AHEAD < count)
            fetch(text, starts[row + ROWS_AHEAD], 4);
        const uint8_t *from = text + starts[row];
        int64_t length = ends[row] - starts[row];
        int64_t needed = WORDS + (length + BLOCK - 1) / BLOCK * (BLOCK / 8);
        if (FIRST_ENTRY + needed > room || (int64_t)pool[USED] > room - FIRST_ENTRY - needed)
            return row;
        uint64_t key = (entry << 16) + (uint64_t)length, entries = pool[ENTRIES];
        uint64_t *guess = pool + GUESSES + (key * ODD >> (64 - GUESS_BITS));
        entry = *guess;
        if (!entry || length < BLOCK || pool[entry + LENGTH] != (uint64_t)length
            || !is_like(from, length, digits, (const uint8_t *)(pool + entry + WORDS)))
            entry = *guess = entry_of(from, length, digits, pool, needed);
        if (entry)
            numbers[row] = (int64_t)pool[entry + NUMBER];
        is_new[row] = pool[ENTRIES] != entries;
    }
    return count;
}
