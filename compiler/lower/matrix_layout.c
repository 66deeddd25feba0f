#include "compiler/lower/matrix_layout.h"

// Covers the planes that the first group reads, from left to right.
static void cut_inputs(Lowering *lower, const Step *step, int first_pixel, MatrixLayout *layout) {
    const Value *value = lower_value(lower, step->anchor), *source = lower_value(lower, value->links.items[0].value);
    int group = lower->fusion->kernel->pixels_per_row, elements = fusion_profile(lower->fusion)->matrix[2] / 8;
    int end = first_pixel + group - 1 + conv_span(&value_stage(lower->fusion, value)->conv, 0), covered = 0;
    for (int pixel = first_pixel; pixel < end; pixel++) {
        for (int plane = 0; 8 * plane < value_stage(lower->fusion, source)->channels; plane++) {
            int element = pixel / group * source->group_pitch + pixel % group * source->packing.planes + plane;
            if (element >= covered) {
                APPEND(lower->context, layout->inputs, element);
                covered = element + elements;
            }
        }
    }
}

// Returns false if all of the weights between the input and a part's sum are zero.
static bool find_weights(const Lowering *lower, const Step *step, const MatrixLayout *layout, int first_pixel,
                         MatrixProduct product, int part, int *indices) {
    const Value *value = lower_value(lower, step->anchor), *source = lower_value(lower, value->links.items[0].value);
    const int *shape = fusion_profile(lower->fusion)->matrix;
    int group = lower->fusion->kernel->pixels_per_row, planes = source->packing.planes,
        outputs = 8 * value->packing.planes;
    int first = layout->inputs.items[product.input] + part * stream_part_shift(lower->fusion, step);
    bool any = false;
    for (int n = 0; n < shape[1]; n++) {
        int column = (part * layout->across + product.sum % layout->across) * shape[1] + n;
        int output_pixel = product.sum / layout->across * layout->span + column / outputs;
        for (int k = 0; k < shape[2]; k++) {
            int element = first + k / 8, within = element % source->group_pitch;
            int pixel = element / source->group_pitch * group + within / planes;
            int index = within >= group * planes
                            ? -1
                            : weight_index(lower->graph, value->stage, column % outputs, within % planes * 8 + k % 8,
                                           pixel - first_pixel - output_pixel, step->warm_up - product.row);
            indices[n * shape[2] + k] = index;
            any |= index >= 0;
        }
    }
    return any;
}

static void list_vectors(Lowering *lower, const Step *step, MatrixLayout *layout) {
    APPEND(lower->context, layout->vectors, lower_stage(lower, step->anchor)->conv.bias);
    for (int i = 0; i < step->visits.count; i++) {
        const Stage *stage = lower_stage(lower, step->visits.items[i]);
        for (int k = 0; stage->kind == STAGE_MAP && k < stage->map.node_count; k++)
            if (stage->map.nodes[k].kind == NODE_TABLE)
                APPEND(lower->context, layout->vectors, stage->map.tables[stage->map.nodes[k].index]);
    }
}

MatrixLayout matrix_lay_out(Lowering *lower, const Step *step) {
    const Value *value = lower_value(lower, step->anchor), *source = lower_value(lower, value->links.items[0].value);
    const int *shape = fusion_profile(lower->fusion)->matrix;
    MatrixShare share = fusion_matrix_share(lower->fusion, step);
    MatrixLayout layout = {.sums = share.sums, .across = share.across, .span = value_span(lower->fusion, value, 1)};
    int first_pixel = step->region[0].low - lower_stage(lower, step->anchor)->conv.pad_before[0] - source->held[0].low;
    cut_inputs(lower, step, first_pixel, &layout);
    list_vectors(lower, step, &layout);

    Table known = {lower->context};
    int entries = step->parts * shape[1] * shape[2], *indices = NEW(lower->context, int, entries),
        rows = step->warm_up + 1;
    for (int i = 0; i < layout.inputs.count * rows * layout.sums; i++) {
        MatrixProduct product = {
            .input = i / layout.sums / rows, .row = i / layout.sums % rows, .sum = i % layout.sums};
        bool any = false;
        for (int part = 0; part < step->parts; part++)
            any |=
                find_weights(lower, step, &layout, first_pixel, product, part, &indices[part * entries / step->parts]);
        if (!any)
            continue;
        product.fragment = table_get(&known, indices, sizeof *indices * (size_t)entries);
        if (product.fragment < 0) {
            product.fragment = layout.fragments.count;
            table_set(&known, indices, sizeof *indices * (size_t)entries, product.fragment);
            APPEND(lower->context, layout.fragments, COPY(lower->context, int, indices, entries));
        }
        APPEND(lower->context, layout.products, product);
    }
    return layout;
}

void matrix_pack(Lowering *lower, const Step *step, const MatrixLayout *layout, int part, int fragments,
                 int constants) {
    const Stage *stage = lower_stage(lower, step->anchor);
    const int *shape = fusion_profile(lower->fusion)->matrix;
    int entries = shape[1] * shape[2], outputs = 8 * lower_value(lower, step->anchor)->packing.planes;
    float pair[2];
    for (int i = 0; i < fragments * entries; i++) {
        int index = i / entries < layout->fragments.count
                        ? layout->fragments.items[i / entries][part * entries + i % entries]
                        : -1;
        pair[i % 2] = index >= 0 ? stage->conv.weights[index] : 0;
        if (i % 2)
            weights_add_halves(lower, pair[0], pair[1]);
    }
    entries = shape[0] * shape[1];
    for (int i = 0; i < constants * entries; i++) {
        int constant = i / entries, block = part * layout->across + constant % layout->across;
        int channel = (block * shape[1] + i % shape[1]) % outputs;
        bool exists = constant < matrix_constants(layout) && channel < stage->channels;
        pair[i % 2] = exists ? layout->vectors.items[constant / layout->across][channel] : 0;
        if (i % 2)
            weights_add_halves(lower, pair[0], pair[1]);
    }
}
