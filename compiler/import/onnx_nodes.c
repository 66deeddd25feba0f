// Runs an ONNX graph's nodes, producers first. A node that fails is set aside with all that depends on it, and the
// rest go on, so that one message can name everything that is unsupported.
#include "compiler/import/onnx_importer.h"

enum { MAX_LISTED_REFUSALS = 64, MAX_FAILED_NODES = 1024, NODE_STEPS = 64 };

static int find_slot(const Importer *importer, const char *name) {
    return table_get(&importer->slot_names, onnx_text(name), strlen(onnx_text(name)));
}

Slot *onnx_slot(Importer *importer, const char *name) {
    int index = find_slot(importer, name);
    return index < 0 ? NULL : &importer->slots.items[index];
}

static void define(Importer *importer, Slot slot) {
    if (!slot.name || !*slot.name)
        return;
    if (onnx_slot(importer, slot.name))
        REFUSE(importer, "tensor '%s' is defined twice", slot.name);
    table_set(&importer->slot_names, slot.name, strlen(slot.name), importer->slots.count);
    APPEND(importer->context, importer->slots, slot);
}

static const char *node_name(const Onnx__NodeProto *node) {
    return node->name && *node->name ? node->name : node->n_output ? node->output[0] : "";
}

static _Noreturn void refuse_undefined(Importer *importer, const char *name) {
    REFUSE(importer, "tensor '%s' is used, but nothing defines it", onnx_text(name));
}

static int producer_of(Importer *importer, const char *name) {
    const Slot *slot = onnx_slot(importer, name);
    if (!slot && *onnx_text(name))
        refuse_undefined(importer, name);
    return slot ? slot->producer : -1;
}

typedef LIST(char *) Names;

static void capture(Importer *importer, char *name, Names *names, Table *added) {
    if (!onnx_slot(importer, name) || table_get(added, name, strlen(name)) >= 0)
        return;
    table_set(added, name, strlen(name), 0);
    APPEND(importer->context, *names, name);
}

// Adds the outer graph's names that are used inside the node's branches, each once.
static void add_captured_names(Importer *importer, const Onnx__NodeProto *node, Names *names, Table *added) {
    for (size_t a = 0; a < node->n_attribute; a++) {
        const Onnx__GraphProto *branch = node->attribute[a]->g;
        for (size_t i = 0; branch && i < branch->n_node; i++) {
            add_captured_names(importer, branch->node[i], names, added);
            for (size_t k = 0; k < branch->node[i]->n_input; k++)
                capture(importer, branch->node[i]->input[k], names, added);
        }
        for (size_t i = 0; branch && i < branch->n_output; i++)
            capture(importer, branch->output[i]->name, names, added);
    }
}

// A copy of the node that has, as further inputs, what its branches use.
static Onnx__NodeProto with_captured_inputs(Importer *importer, const Onnx__NodeProto *node) {
    Names names = {node->input, (int)node->n_input, (int)node->n_input}; // full, so that appending copies it
    add_captured_names(importer, node, &names, &(Table){importer->context});
    Onnx__NodeProto copy = *node;
    copy.input = names.items;
    copy.n_input = (size_t)names.count;
    return copy;
}

typedef enum { UNSEEN, OPEN, PLACED } Mark;

// Appends `root` to `order` after all that it needs: a depth-first search, with the stack on the heap.
static void place(Importer *importer, const Onnx__NodeProto *nodes, int root, Mark *marks, size_t *next_input,
                  IntList *order) {
    IntList stack = {0};
    if (root >= 0 && marks[root] == UNSEEN)
        APPEND(importer->context, stack, root);
    while (stack.count) {
        int top = stack.items[stack.count - 1];
        marks[top] = OPEN;
        if (next_input[top] == nodes[top].n_input) {
            marks[top] = PLACED;
            APPEND(importer->context, *order, top);
            stack.count--;
            continue;
        }
        int producer = producer_of(importer, nodes[top].input[next_input[top]++]);
        if (producer >= 0 && marks[producer] == OPEN)
            REFUSE(importer, "node '%s' depends on its own result", node_name(&nodes[producer]));
        if (producer >= 0 && marks[producer] == UNSEEN)
            APPEND(importer->context, stack, producer);
    }
}

// Keeps the nodes that the outputs need, in the file's order as far as that is possible.
static void order_nodes(Importer *importer) {
    const Onnx__GraphProto *source = importer->file->model->graph;
    Context *context = importer->context;
    Mark *needed = NEW(context, Mark, source->n_node), *marks = NEW(context, Mark, source->n_node);
    size_t *next_input = NEW(context, size_t, source->n_node);
    Onnx__NodeProto *nodes = NEW(context, Onnx__NodeProto, source->n_node);
    for (size_t i = 0; i < source->n_node; i++)
        nodes[i] = with_captured_inputs(importer, source->node[i]);
    IntList order = {0};
    for (size_t i = 0; i < source->n_output; i++)
        place(importer, nodes, producer_of(importer, source->output[i]->name), needed, next_input, &order);
    order.count = 0;
    next_input = NEW(context, size_t, source->n_node);
    for (int i = 0; i < (int)source->n_node; i++)
        if (needed[i] == PLACED)
            place(importer, nodes, i, marks, next_input, &order);
    for (int i = 0; i < order.count; i++)
        APPEND(context, importer->nodes, &nodes[order.items[i]]);
}

static double stored_count(const Onnx__TensorProto *tensor) {
    double count = 1;
    for (size_t i = 0; i < tensor->n_dims; i++)
        count *= (double)tensor->dims[i];
    return count <= MAX_ELEMENTS ? fmax(count, 0) : 0; // a larger one is refused by name
}

static void find_last_readers(Importer *importer) {
    const Onnx__GraphProto *source = importer->file->model->graph;
    double stored = 0;
    for (int i = 0; i <= importer->nodes.count; i++) {
        const Onnx__NodeProto *node = i < importer->nodes.count ? importer->nodes.items[i] : NULL;
        for (size_t k = 0; k < (node ? node->n_input : source->n_output); k++) {
            Slot *slot = onnx_slot(importer, node ? node->input[k] : source->output[k]->name);
            if (!slot)
                continue;
            stored += slot->initializer && !slot->is_read ? stored_count(slot->initializer) : 0;
            slot->is_read = true;
            slot->last_reader = i;
        }
    }
    onnx_check_stored(importer, stored);
}

Importer *onnx_importer_create(Context *context, Graph *graph, OnnxFile *file, OnnxBudget *budget, const char *prefix) {
    Importer *importer = NEW(context, Importer, 1);
    *importer = (Importer){context, graph, file, prefix, .slot_names = {context}, .budget = budget, .name = prefix};
    graph->where = (Location){.file = file->path};
    onnx_work(importer, file->bytes / 4 + NODE_STEPS * (int64_t)file->model->graph->n_node);
    // The builder's memory comes from its graph, and is to end with the import.
    Graph *owner = graph_create(context, graph->name);
    owner->where = graph->where;
    importer->formulas = map_begin(owner);
    const Onnx__GraphProto *source = file->model->graph;
    if (source->n_sparse_initializer)
        REFUSE(importer, "sparse weights are not supported");
    for (size_t i = 0; i < source->n_initializer; i++)
        define(importer, (Slot){source->initializer[i]->name, source->initializer[i], -1});
    // Older exporters list the weights among the inputs too.
    for (size_t i = 0; i < source->n_input; i++) {
        const Slot *slot = onnx_slot(importer, source->input[i]->name);
        if (!slot || !slot->initializer)
            define(importer, (Slot){source->input[i]->name, NULL, -1});
    }
    for (size_t i = 0; i < source->n_node; i++)
        for (size_t k = 0; k < source->node[i]->n_output; k++)
            define(importer, (Slot){source->node[i]->output[k], NULL, (int)i});
    order_nodes(importer);
    find_last_readers(importer);
    return importer;
}

static void assign(Slot *slot, Value *value) {
    slot->value = value;
    if (value && value->storage)
        value->storage->last_reader = max_int(value->storage->last_reader, slot->last_reader);
}

Value *onnx_named_value(Importer *importer, const char *name) {
    Slot *slot = onnx_slot(importer, name);
    if (slot && !slot->value && slot->initializer) {
        Value *value = onnx_tensor_value(importer, slot->initializer);
        value->name = slot->name;
        assign(slot, value);
    }
    // Only a name from another node's branch can have been freed.
    if (!slot || (slot->value && slot->value->storage && !slot->value->storage->context))
        refuse_undefined(importer, name);
    if (!slot->value)
        REFUSE(importer, "tensor '%s' is an optional output of a node, which is not supported", name);
    return slot->value;
}

static Value *import_if(Importer *importer);

static const OnnxOp *find_op(const Onnx__NodeProto *node) {
    static const OnnxOp control_ops[] = {{"If", 1, MAX_NODE_ARGUMENTS, import_if}, {0}};
    static const OnnxOp *const tables[] = {control_ops,      onnx_elementwise_ops, onnx_shape_ops,
                                           onnx_reshape_ops, onnx_index_ops,       onnx_window_ops,
                                           onnx_resize_ops,  onnx_reduce_ops,      onnx_normalize_ops};
    for (int i = 0; i < COUNT_OF(tables) && onnx_is_standard_domain(node->domain); i++)
        for (const OnnxOp *op = tables[i]; op->name; op++)
            if (strcmp(op->name, onnx_text(node->op_type)) == 0)
                return op;
    return NULL;
}

static void check_finite(Importer *importer, const float *numbers, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (!isfinite(numbers[i]))
            REFUSE(importer, "a weight or constant is %s", isnan(numbers[i]) ? "NaN" : "infinite");
}

static void check_stage_is_finite(Importer *importer, int index) {
    const Stage *stage = graph_stage(importer->graph, index);
    if (stage->kind == STAGE_CONV) {
        check_finite(importer, stage->conv.weights, graph_conv_macs(importer->graph, index));
        check_finite(importer, stage->conv.bias, stage->channels);
    }
    if (stage->kind != STAGE_MAP)
        return;
    for (int i = 0; i < stage->map.table_count; i++)
        check_finite(importer, stage->map.tables[i], stage->channels);
    for (int i = 0; i < stage->map.node_count; i++)
        if (stage->map.nodes[i].kind == NODE_CONSTANT && stage->map.nodes[i].type == SCALAR_FLOAT)
            check_finite(importer, &stage->map.nodes[i].constant.f, 1);
}

static void gather_inputs(Importer *importer, const OnnxOp *op) {
    const Onnx__NodeProto *node = importer->node;
    importer->inputs = NEW(importer->context, Value *, node->n_input);
    importer->input_count = (int)node->n_input;
    if (importer->input_count > op->most_inputs)
        REFUSE(importer, "it has %d inputs; at most %d are supported", importer->input_count, op->most_inputs);
    for (int i = 0; i < importer->input_count; i++) {
        if (!*node->input[i])
            continue;
        importer->inputs[i] = onnx_named_value(importer, node->input[i]);
        Slot *slot = onnx_slot(importer, node->input[i]);
        onnx_work(importer, importer->inputs[i]->count);
        if (i && (op->flags & OP_LEARNS) && !slot->counted && onnx_is_constant(importer->inputs[i])) {
            importer->graph->weight_count += importer->inputs[i]->count;
            slot->counted = true;
        }
    }
    bool variadic = op->most_inputs == MAX_NODE_ARGUMENTS;
    for (int i = 0; i < max_int(op->least_inputs, variadic ? importer->input_count : 0); i++)
        if (!onnx_input(importer, i))
            REFUSE(importer, "input %d is missing", i);
}

static void run_node(Context *context, void *argument) {
    Importer *importer = argument;
    const Onnx__NodeProto *node = importer->node;
    const OnnxOp *op = find_op(node);
    if (node->n_attribute > MAX_NODE_ARGUMENTS || node->n_output > MAX_NODE_ARGUMENTS)
        REFUSE(importer, "it has more than %d attributes or outputs", MAX_NODE_ARGUMENTS);
    onnx_free_unread(importer);
    gather_inputs(importer, op);
    importer->attribute_read = NEW(context, bool, node->n_attribute);
    importer->outputs = NEW(context, Value *, node->n_output);
    importer->output_count = (int)node->n_output;
    int first_stage = importer->graph->stages.count, count = importer->input_count;
    if (op->flags & OP_SCALES)
        onnx_check_factors(importer);
    if (op->rule) {
        int type = op->flags & OP_TO_BOOL ? ONNX_TYPE(BOOL) : importer->inputs[count - 1]->type;
        importer->outputs[0] = onnx_apply(importer, importer->name, op->rule, importer->inputs, count, type);
    } else {
        importer->outputs[0] = op->import(importer);
    }
    for (size_t i = 0; i < node->n_attribute; i++)
        if (!importer->attribute_read[i])
            REFUSE(importer, "attribute '%s' is not supported", onnx_text(node->attribute[i]->name));
    for (int stage = first_stage; stage < importer->graph->stages.count; stage++)
        check_stage_is_finite(importer, stage);
}

// The names in a branch may be those of an earlier branch, but not the outer graph's.
static void define_in_branch(Importer *importer, Slot slot) {
    Slot *earlier = onnx_slot(importer, slot.name);
    slot.in_branch = true;
    if (earlier && earlier->in_branch)
        *earlier = slot;
    else
        define(importer, slot);
}

// Exporters write an If where a shape decides, as in squeeze(). The branch that is taken runs in its place.
static Value *import_if(Importer *importer) {
    const Onnx__AttributeProto *otherwise = onnx_attribute(importer, "else_branch", ONNX_ATTRIBUTE(GRAPH));
    const Onnx__AttributeProto *then = onnx_attribute(importer, "then_branch", ONNX_ATTRIBUTE(GRAPH));
    if (!then || !otherwise || importer->inputs[0]->count != 1)
        REFUSE(importer, "it needs one condition and two branches");
    const Onnx__GraphProto *branch = onnx_integer(importer, importer->inputs[0], 0) ? then->g : otherwise->g;
    if (!branch || branch->n_output != importer->node->n_output)
        REFUSE(importer, "a branch has the wrong number of outputs");
    const Importer outer = *importer;
    for (size_t i = 0; i < branch->n_initializer; i++)
        define_in_branch(importer, (Slot){branch->initializer[i]->name, branch->initializer[i], -1});
    for (size_t i = 0; i < branch->n_node; i++) {
        const Onnx__NodeProto *node = importer->node = branch->node[i];
        if (!find_op(node) || !node->n_output)
            REFUSE(importer, "op '%s' in a branch is not supported", onnx_text(node->op_type));
        run_node(importer->context, importer);
        for (size_t k = 0; k < node->n_output; k++)
            define_in_branch(importer, (Slot){node->output[k], NULL, -1, importer->outputs[k]});
    }
    importer->node = outer.node;
    importer->inputs = outer.inputs;
    importer->outputs = outer.outputs;
    importer->input_count = outer.input_count;
    importer->attribute_read = outer.attribute_read;
    for (size_t i = 0; i < branch->n_output; i++)
        importer->outputs[i] = onnx_named_value(importer, branch->output[i]->name);
    return importer->outputs[0];
}

static void note_refusal(Importer *importer, const char *cause) {
    const Onnx__NodeProto *node = importer->node;
    bool standard = onnx_is_standard_domain(node->domain);
    const char *op = arena_printf(importer->context, "%.40s%s%.40s", standard ? "" : node->domain, standard ? "" : ".",
                                  onnx_text(node->op_type));
    for (int i = 0; i < importer->refusals.count; i++) {
        if (strcmp(importer->refusals.items[i].op, op) == 0) {
            importer->refusals.items[i].count++;
            return;
        }
    }
    if (importer->refusals.count < MAX_LISTED_REFUSALS)
        APPEND(importer->context, importer->refusals,
               (Refusal){op, node_name(node), arena_printf(importer->context, "%s", cause), 1});
}

// The latest failure without the place, which is the node in hand.
static const char *latest_cause(const Importer *importer) {
    const char *message = context_error(importer->context);
    const char *part = hide_controls(arena_printf(importer->context, "%s", importer->graph->where.part));
    const char *found = strstr(message, part);
    return found ? found + strlen(part) + strlen(": ") : message;
}

static _Noreturn void fail_with_refusals(Importer *importer) {
    const Refusal *refusals = importer->refusals.items;
    Text text = {importer->context};
    for (int i = 0; i < importer->refusals.count; i++) {
        text_printf(&text, "%snode '%.200s' (%s", importer->refusals.count > 1 ? "\n  " : "", refusals[i].node,
                    refusals[i].op);
        if (refusals[i].count > 1)
            text_printf(&text, ", and %d more", refusals[i].count - 1);
        text_printf(&text, "): %s", refusals[i].cause);
    }
    REFUSE(importer, "%s%s", importer->refusals.count > 1 ? "these nodes cannot be imported:" : "", text.data);
}

// Whether everything that the node reads could be computed.
static bool is_ready(Importer *importer, const bool *failed) {
    for (size_t i = 0; i < importer->node->n_input; i++) {
        const Slot *slot = onnx_slot(importer, importer->node->input[i]);
        if (slot && slot->producer >= 0 && failed[slot->producer])
            return false;
    }
    return true;
}

// The model inputs that the size of a result of the node in hand may come from.
static uint64_t size_sources(Importer *importer, const Value *result) {
    uint64_t all = 0, last = 0;
    for (int i = 0; i < importer->input_count; i++) {
        last = importer->inputs[i] ? onnx_slot(importer, importer->node->input[i])->inputs : 0;
        all |= last;
    }
    if (!all || !result ||
        (onnx_spans(&result->shape) ? result->shape.grid.base != BASE_DISPLAY
                                    : onnx_is_constant(result) || onnx_reads_stages(result)))
        return 0;
    return last && (find_op(importer->node)->flags & OP_RESAMPLES) ? last : all;
}

static bool try_node(Importer *importer, bool ready) {
    const Onnx__NodeProto *node = importer->node;
    if (!find_op(node)) {
        note_refusal(importer, "this op is not supported");
        return false;
    }
    if (!ready)
        return false;
    importer->name = arena_printf(importer->context, "%s%.*s", importer->prefix, MAX_NAME_BYTES, node_name(node));
    importer->graph->where.part =
        arena_printf(importer->graph->context, "node '%.200s' (%s)", node_name(node), node->op_type);
    if (context_try(importer->context, run_node, importer))
        return true;
    importer->failed_nodes++;
    importer->node = node; // it may have failed inside a branch
    note_refusal(importer, latest_cause(importer));
    return false;
}

bool onnx_run_nodes(Importer *importer) {
    bool *failed = NEW(importer->context, bool, importer->file->model->graph->n_node);
    importer->first_node_stage = importer->graph->stages.count;
    for (int i = 0; i < importer->nodes.count; i++) {
        const Onnx__NodeProto *node = importer->node = importer->nodes.items[i];
        importer->position = i;
        bool done = try_node(importer, is_ready(importer, failed));
        if (importer->correction.channels || importer->correction.inputs)
            return false;
        if (importer->failed_nodes == MAX_FAILED_NODES || onnx_is_overspent(importer))
            break;
        for (size_t k = 0; k < node->n_output; k++) {
            Slot *slot = onnx_slot(importer, node->output[k]);
            if (slot) {
                assign(slot, done ? importer->outputs[k] : NULL);
                slot->inputs = done ? size_sources(importer, slot->value) : 0;
                failed[slot->producer] = !done;
            }
        }
    }
    importer->graph->where.part = NULL;
    if (importer->refusals.count)
        fail_with_refusals(importer);
    return true;
}
