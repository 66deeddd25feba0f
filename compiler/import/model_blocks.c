// Layers of type `block`: a named list of layers, added once or several times, each time under names of its own.
#include "compiler/import/model.h"

#include "compiler/import/spelling.h"

enum { MAX_BLOCK_DEPTH = 8, MAX_BLOCKS = 256, MAX_SCOPE_NAME = 256 };

static const Json *find_block(const Model *model, const Json *name) {
    const Json *blocks = json_object(model->blocks);
    if (blocks->count > MAX_BLOCKS)
        fail(name->context, blocks->where, "a model may have at most %d blocks", MAX_BLOCKS);
    const Json *block = json_find(blocks, json_string(name));
    if (block)
        return block;
    Spelling spelling = {name->text};
    for (int i = 0; i < blocks->count; i++)
        spelling_offer(&spelling, blocks->items[i].key);
    fail(name->context, name->where, "'blocks' has no '%s'%s", name->text, spelling_hint(name->context, &spelling));
}

static int add_once(Model *model, const Json *block, const Json *constants, Scope scope, int input) {
    Context *context = model->graph->context;
    Location where = model->graph->where;
    if (scope.depth > MAX_BLOCK_DEPTH)
        fail(context, where, "blocks may be nested at most %d deep; does one use itself?", MAX_BLOCK_DEPTH);
    if (strlen(scope.names) > MAX_SCOPE_NAME || strlen(scope.weights) > MAX_SCOPE_NAME)
        fail(context, where, "the names of the blocks around a layer may have %d bytes in all", MAX_SCOPE_NAME);
    if (++model->block_uses > MAX_STAGES)
        fail(context, where, "blocks may be used %d times in all", MAX_STAGES);
    model->constants.local = constants;
    template_spend(&model->constants, block, json_object(constants)->count);
    const Json *layers = json_array(template_fill(&model->constants, json_get(block, "layers")));
    model->scope = &scope;
    model->previous = input;
    model_define(model, (Symbol){where, input, -1, arena_printf(context, "%sinput", scope.names)});
    for (int i = 0; i < layers->count; i++)
        model_add_layer(model, &layers->items[i]);
    model->scope = scope.outer;
    model->graph->where = where;
    return model->previous;
}

int model_add_block(Model *model, const Json *layer, const char *name, const char *weights, int input) {
    Context *context = model->graph->context;
    const Json *block = find_block(model, json_get(layer, "block")), *repeat = json_find(layer, "repeat");
    json_allow_keys(block, "constants layers note");
    const Json *constants = template_override(json_find(block, "constants"), json_find(layer, "with"));
    bool listed = repeat && repeat->kind == JSON_ARRAY;
    int count = listed ? repeat->count : json_int_or(layer, "repeat", 0, MAX_STAGES, 1);
    for (int i = 0; i < count; i++) {
        const char *number = repeat ? arena_printf(context, "%d.", i) : "";
        Scope scope = {arena_printf(context, "%s.%s", name, number), arena_printf(context, "%s.%s", weights, number),
                       model->scope, model->scope->depth + 1};
        input = add_once(model, block, template_override(constants, listed ? &repeat->items[i] : NULL), scope, input);
    }
    return input;
}
