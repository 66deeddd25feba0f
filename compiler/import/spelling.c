// Suggests the name at the least edit distance, if that is about a third of the word or less.
#include "compiler/import/spelling.h"

#include "ir/numbers.h"

#include <ctype.h>

enum { LONGEST_NAME = 64 };

static bool same_letter(char a, char b) {
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

// Insertions, deletions, replacements and swaps of neighbours, ignoring case.
static int edit_distance(const char *a, int a_length, const char *b, int b_length) {
    int rows[3][LONGEST_NAME + 1] = {{0}};
    for (int i = 0; i <= a_length; i++) {
        int *row = rows[i % 3];
        const int *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];
        row[0] = i;
        for (int k = 1; k <= b_length; k++) {
            row[k] = row[k - 1] + 1;
            if (i > 0)
                row[k] = min_int(min_int(row[k], above[k] + 1), above[k - 1] + !same_letter(a[i - 1], b[k - 1]));
            if (i > 1 && k > 1 && same_letter(a[i - 1], b[k - 2]) && same_letter(a[i - 2], b[k - 1]))
                row[k] = min_int(row[k], two_above[k - 2] + 1);
        }
    }
    return rows[a_length % 3][b_length];
}

void spelling_offer(Spelling *spelling, const char *name) {
    size_t word_length = strlen(spelling->word), name_length = strlen(name);
    if (word_length > LONGEST_NAME || name_length > LONGEST_NAME)
        return;
    int distance = edit_distance(spelling->word, (int)word_length, name, (int)name_length);
    if (3 * distance <= (int)word_length + 1 && (!spelling->best || distance < spelling->distance)) {
        spelling->best = name;
        spelling->distance = distance;
    }
}

const char *spelling_hint(Context *context, const Spelling *spelling) {
    return spelling->best ? arena_printf(context, "; did you mean '%s'?", spelling->best) : "";
}
