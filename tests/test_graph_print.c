// The text of `--dump`, for each kind of stage and node.
#include "tests/kernels.h"
#include "tests/support.h"

static void a_dump_shows_every_stage_and_node(void **state) {
    static const char *const parts[] = {"parameter 0: gain[2]\n",
                                        "= state y.float32.kept age 2\n",
                                        "= conv x.finite size 3x3 stride 2x2",
                                        "table 0\n",
                                        "*phase_x",
                                        "= max big\n",
                                        "= parameter 1\n",
                                        "= y\n",
                                        "= width past\n",
                                        "= 0.25\n",
                                        "= 3\n",
                                        "= sample past[0]",
                                        " y+3 reflect\n",
                                        "output y = y\n"};
    const Graph *graph = seeded_model(
        *state, 1,
        "'parameters': [{'name': 'gain', 'default': [1, 2]}], 'state': [{'name': 'past', 'of': 'y', 'channels': 1, "
        "'age': 2}],"
        " 'code': 'float all_of(image x, image most, image past, vec2 gain) { return read(x, ivec2(0, 3), REFLECT) * "
        "gain.y +"
        "     read(most) * 0.25 + sample(past, uv()) * float(3 * pixel().y + size(past).x); }',",
        "{'name': 'small', 'type': 'conv', 'channels': 4, 'stride': 2, 'activation': 'prelu'}, {'name': 'big', 'type': "
        "'shuffle'},"
        "{'name': 'most', 'type': 'global_pool', 'mode': 'max'},"
        "{'name': 'y', 'type': 'pixel', 'function': 'all_of', 'arguments': ['x', 'most', 'past', 'gain']}");
    Text text = {*state};
    graph_print(graph, &text);
    for (int i = 0; i < COUNT_OF(parts); i++)
        assert_contains(text.data, parts[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {CONTEXT_TEST(a_dump_shows_every_stage_and_node)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
