/* A planner for `--planner cmd:./first-fit`. It takes the buffers in the order given, and puts
 * each at the lowest offset where it overlaps none of those before it. */
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    long long id, lower, upper, size, alignment, offset;
} Buffer;

static int overlap(const Buffer *a, const Buffer *b) {
    int in_time = a->lower < b->upper && b->lower < a->upper;
    return in_time && a->offset < b->offset + b->size && b->offset < a->offset + a->size;
}

int main(void) {
    Buffer *placed = NULL;
    size_t count = 0;
    char line[256];
    while (fgets(line, sizeof line, stdin)) {
        Buffer next = {.alignment = 1}; /* The last column is there only if a buffer needs it. */
        if (sscanf(line, "%lld,%lld,%lld,%lld,%lld", &next.id, &next.lower, &next.upper,
                   &next.size, &next.alignment) < 4)
            continue; /* the header */
        for (int moved = 1; moved;) {
            moved = 0;
            for (size_t i = 0; i < count; i++) {
                if (overlap(&next, &placed[i])) {
                    long long end = placed[i].offset + placed[i].size;
                    next.offset = (end + next.alignment - 1) / next.alignment * next.alignment;
                    moved = 1;
                }
            }
        }
        if (!(placed = realloc(placed, (count + 1) * sizeof *placed)))
            return 1;
        placed[count++] = next;
        printf("%lld,%lld\n", next.id, next.offset);
    }
    return 0;
}
