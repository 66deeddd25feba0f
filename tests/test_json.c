// The JSON reader: positions, what it forgives and what it refuses.
#include "compiler/import/json.h"
#include "tests/model_text.h"

static const Json *parse(Context *context, const char *text) {
    return json_parse(context, "a.json", (Bytes){double_quoted(context, text), strlen(text)});
}

static void values_know_their_places(void **state) {
    const Json *root = parse(*state, "\xef\xbb\xbf{'a\\'[': [1, {}, -2.5e1,],\r\n  'b': {'c': true,},\r\n}");
    const Json *list = json_get(root, "a\"["), *c = json_get(json_get(root, "b"), "c");
    assert_int_equal(list->count, 3);
    assert_int_equal(json_int(&list->items[2], -100, 0), -25);
    assert_int_equal(list->items[2].where.column, 18);
    assert_true(json_bool(c));
    assert_int_equal(c->where.line, 2);
    assert_int_equal(c->where.column, 14);
    assert_int_equal(c->key_where.column, 9);
}

static void commas_in_strings_stay(void **state) {
    assert_string_equal(json_string(&parse(*state, "['a,]\\\\',]")->items[0]), "a,]\\");
    assert_string_equal(json_quote(*state, "a\"\n"), "\"a\\\"\\n\"");
}

static void read_settings(Context *context, void *text) {
    const Json *root = parse(context, text);
    json_allow_keys(root, "channels mode scale");
    json_choice_or(root, "mode", "mean max sum", 0);
    json_float_or(root, "scale", 1);
    json_int(json_get(root, "channels"), 1, 8);
}

static void mistakes_are_named_and_placed(void **state) {
    static const char *const cases[][2] = {
        {"{\n 'chanels': 1}",
         "a.json:2:2: error: unknown key 'chanels'; did you mean 'channels'?\n \"chanels\": 1}\n ^"},
        {"{'mode':\xc2\xa0'max'}", "1:9: error: this character is not ASCII"},
        {"{'mode': '\\u001b[2J'}", "cannot be '?[2J'"},
        {"{'Mode': 1}", "did you mean 'mode'?"},
        {"{'zebra': 1}", "expected channels, mode or scale"},
        {"{'mode': 1,\n'mode': 2}", "a.json:2:1: error: 'mode' is given twice; the first is on line 1"},
        {"{'mode': 'maen'}", "1:10: error: 'mode' cannot be 'maen'; did you mean 'mean'? The choices are"},
        {"{'channels': '3'}", "1:14: error: 'channels' needs a number here, not a string"},
        {"{'channels': 2.5}", "whole number from 1 to 8"},
        {"{'channels': 1e99}", "whole number from 1 to 8"},
        {"{'scale': 1e39}", "too large for a float"},
        {"{}", "'channels' is missing"},
        {"[]", "the file needs an object here, not an array"},
        {" \n", "holds no JSON"},
        {"{'channels': 1\n'mode': 'max'}", "2:1: error: a comma or a colon is missing"},
        {"{'channels': 1 // one\n}", "1:16: error: JSON has no comments"},
        {"{channels: 1}", "1:2: error: expected a number"},
        {"{'mode': 'C:\\weights'}", "1:13: error: an unknown escape"},
        {"{'mode': 'max}", "1:10: error: this string has no closing quote"},
        {"{'mode': 'max\\", "no closing quote"},
        {"{'channels': [1,,]}", "not valid JSON"},
        {"{'channels': 1", "ends early"},
        {"{'channels': 1} {}", "1:17: error: this is not valid JSON"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_fails(*state, read_settings, (void *)cases[i][0], cases[i][1]);
}

static void deep_nesting_and_utf16_are_refused(void **state) {
    char *brackets = NEW(*state, char, 100001);
    assert_fails(*state, read_settings, memset(brackets, '[', 100000), "1:65: error: JSON may nest at most 64");
    const char *path = write_bytes(*state, temporary_folder(*state), "a.json", "\xff\xfe{\0}\0", 6);
    assert_import_fails(*state, path, "save it as UTF-8");
}

static void a_backslash_before_a_plain_u_is_a_slash(void **state) {
    const char text[] = "\"models\\unet\\u00e9\\\\u\"";
    assert_string_equal(json_string(json_parse(*state, "m.json", (Bytes){text, strlen(text)})),
                        "models/unet\xc3\xa9\\u");
}

int main(void) {
    const struct CMUnitTest tests[] = {CONTEXT_TEST(a_backslash_before_a_plain_u_is_a_slash),
                                       CONTEXT_TEST(values_know_their_places), CONTEXT_TEST(commas_in_strings_stay),
                                       CONTEXT_TEST(mistakes_are_named_and_placed),
                                       CONTEXT_TEST(deep_nesting_and_utf16_are_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
