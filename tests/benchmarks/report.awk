# Turns the list of models and results.tsv into Markdown (-v format=md) or a plot (-v format=svg).
# `build` is the checksum of the present Kiln, and `size` replaces the list's sizes unless it is empty.

FNR == NR {
    sub(/\r$/, "")
    sub(/^\357\273\277/, "")
    if (NF < 6 || $1 ~ /^#/)
        next
    name = $1
    sub(/.*\//, "", name)
    sub(/\.[^.]*$/, "", name)
    names[++count] = name
    group[count] = $2
    sizes[count] = size ? size : $3
    goal[count, "matrix"] = $4
    goal[count, "fp16"] = $5
    next
}

{ split($0, field, "\t") }

FNR == 1 {
    device = field[2]
    software = field[3] == "software"
    next
}

# A later row replaces an earlier one.
{
    key = field[1] SUBSEP field[2] SUBSEP field[3]
    result[key] = field[5]
    stale[key] = field[3] !~ /^peer-/ && field[4] != build
    if (field[4] == "cpu")
        cpu_peers = 1
    seen[field[1], field[2]] = 1
}

# The tuner checks its own kernels.
function is_wrong(i, variant) {
    return sub(/-default$/, "-verify", variant) && result[names[i], sizes[i], variant] == "failed"
}

# Milliseconds, or 0.
function time_at(i, at, variant) {
    return is_wrong(i, variant) ? 0 : result[names[i], at, variant] + 0
}

function time_of(i, variant) {
    return time_at(i, sizes[i], variant)
}

function least(a, b) {
    return !a || (b && b < a) ? b : a
}

function peer(i) {
    return least(time_of(i, "peer-cudnn"), least(time_of(i, "peer-compile"), time_of(i, "peer-xla")))
}

function fastest(i, kind) {
    return least(time_of(i, "matrix-" kind), time_of(i, "fp16-" kind))
}

function cell_at(i, at, variant,    key) {
    key = names[i] SUBSEP at SUBSEP variant
    any_stale += stale[key]
    if (result[key] + 0 && is_wrong(i, variant))
        return "failed verify"
    return (result[key] + 0 ? sprintf("%.4g", result[key]) : result[key]) (stale[key] ? "†" : "")
}

function cell(i, variant) {
    return cell_at(i, sizes[i], variant)
}

function ratio(a, b) {
    return a && b ? sprintf("%.2f", a / b) : ""
}

# Text that neither Markdown nor XML acts on.
function plain(text,    at, letter, safe) {
    for (at = 1; at <= length(text); at++) {
        letter = substr(text, at, 1)
        safe = safe (letter == "&" ? "&amp;" : letter == "<" ? "&lt;" : letter == "|" ? "&#124;" : letter)
    }
    return safe
}

function title() {
    return "Milliseconds a frame on " plain(device) (software ? ": a CPU, so these say nothing of a GPU" : "")
}

function print_main_table(    i, kiln, logs, compared, members, name) {
    print "| Model | Size | cuDNN | torch.compile | XLA | matrix | tuned | goal | fp16 | tuned | goal | Peer / Kiln | Default / tuned |"
    print "|---|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|"
    for (i = 1; i <= count; i++) {
        members[group[i]]++
        if (!((names[i], sizes[i]) in seen))
            continue
        kiln = least(fastest(i, "default"), fastest(i, "tuned"))
        printf "| %s | %s | %s | %s | %s | %s | %s | %s | %s | %s | %s | %s | %s |\n", plain(names[i]), sizes[i],
            cell(i, "peer-cudnn"), cell(i, "peer-compile"), cell(i, "peer-xla"),
            cell(i, "matrix-default"), cell(i, "matrix-tuned"), size ? "" : goal[i, "matrix"],
            cell(i, "fp16-default"), cell(i, "fp16-tuned"), size ? "" : goal[i, "fp16"],
            ratio(peer(i), kiln), ratio(fastest(i, "default"), fastest(i, "tuned"))
        if (peer(i) && kiln) {
            logs[group[i]] += log(peer(i) / kiln)
            compared[group[i]]++
        }
    }
    print "\nThe goals are estimates for an NVIDIA H100. The ratios take the fastest of each side that was timed."
    if (cpu_peers)
        print "The peers ran on the CPU, in fp32, so they and their ratios say nothing of CUDA."
    for (i = 1; i <= count; i++) {
        name = group[i]
        if (compared[name])
            printf "Peer / Kiln over %d of the %d %s models: %.2f (geometric mean).\n", compared[name], members[name],
                plain(name), exp(logs[name] / compared[name])
        compared[name] = 0
    }
}

function print_portable_table(    i, opened) {
    for (i = 1; i <= count; i++) {
        if (cell(i, "portable-default") cell(i, "portable-unfused") == "")
            continue
        if (!opened++)
            print "\n| Model | portable | A kernel a layer | Ratio |\n|---|--:|--:|--:|"
        printf "| %s | %s | %s | %s |\n", plain(names[i]), cell(i, "portable-default"), cell(i, "portable-unfused"),
            ratio(time_of(i, "portable-unfused"), time_of(i, "portable-default"))
    }
}

function print_scaling_table(    i, step, side, at, factor, variant, opened) {
    for (i = 1; i <= count; i++) {
        split(sizes[i], side, "x")
        variant = cell(i, "matrix-default") != "" ? "matrix-default" : "fp16-default"
        if (!((names[i], 2 * side[1] "x" 2 * side[2]) in seen) && !((names[i], int(side[1] / 2) "x" int(side[2] / 2)) in seen))
            continue
        if (!opened++)
            print "\n| Model | Size | Default | Time a pixel, against the middle size |\n|---|---|--:|--:|"
        for (factor = 0.5; factor <= 2; factor *= 2) {
            at = int(side[1] * factor) "x" int(side[2] * factor)
            printf "| %s | %s | %s | %s |\n", plain(names[i]), at, cell_at(i, at, variant),
                ratio(time_at(i, at, variant), factor * factor * time_of(i, variant))
        }
    }
}

function series_time(i, series) {
    return series == 1 ? peer(i) : time_of(i, variants[series])
}

function x_of(ms) {
    return 170 + 560 * (log(ms) / log(10) - low) / (high - low)
}

function print_mark(series, x, y) {
    if (series == 1)
        printf "<path d=\"M%.1f %.1fl6 6-6 6-6-6z\" fill=\"#444\"/>\n", x, y - 6
    else
        printf "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"%d\" stroke=\"%s\" stroke-width=\"1.5\" fill=\"%s\"/>\n", x, y,
            series % 2 ? 3 : 6, colours[series], series % 2 ? colours[series] : "none"
}

# A row for each model, and a mark for each time, on a logarithmic axis.
function print_plot(    i, series, power, rows, row, bottom, labels, multiple, shown, keys) {
    split("peer matrix-default matrix-tuned fp16-default fp16-tuned", variants, " ")
    split("#444 #c4501b #c4501b #1f6fb2 #1f6fb2", colours, " ")
    split("fastest " (cpu_peers ? "peer (CPU)" : "CUDA peer") ",matrix,matrix tuned,fp16,fp16 tuned", labels, ",")
    low = 99
    high = -99
    for (i = 1; i <= count; i++) {
        for (series = 1; series <= 5; series++) {
            if (!series_time(i, series))
                continue
            row[i] = row[i] ? row[i] : ++rows
            shown[series] = 1
            power = int(log(series_time(i, series)) / log(10) + 100) - 100
            low = power < low ? power : low
            high = power + 1 > high ? power + 1 : high
        }
    }
    bottom = 66 + 24 * rows
    printf "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"760\" height=\"%d\" font-family=\"sans-serif\" font-size=\"12\">\n", bottom + 30
    print "<rect width=\"100%\" height=\"100%\" fill=\"white\"/>"
    printf "<text x=\"10\" y=\"20\" font-weight=\"bold\">%s</text>\n", title()
    for (series = 1; series <= 5; series++) {
        if (!shown[series])
            continue
        print_mark(series, 140 * ++keys - 120, 42)
        printf "<text x=\"%d\" y=\"46\">%s</text>\n", 140 * keys - 108, labels[series]
    }
    for (power = low; power <= high; power++) {
        for (multiple = 1; multiple <= (power < high ? 5 : 1); multiple += multiple == 1 ? 1 : 3) {
            printf "<path d=\"M%.1f 60V%d\" stroke=\"#ddd\"/>\n", x_of(multiple * 10 ^ power), bottom
            printf "<text x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">%g</text>\n", x_of(multiple * 10 ^ power), bottom + 16, multiple * 10 ^ power
        }
    }
    for (i = 1; i <= count; i++) {
        if (!row[i])
            continue
        printf "<text x=\"160\" y=\"%d\" text-anchor=\"end\">%s</text>\n", 54 + 24 * row[i], plain(names[i])
        printf "<path d=\"M170 %dH730\" stroke=\"#eee\"/>\n", 50 + 24 * row[i]
        for (series = 1; series <= 5; series++)
            if (series_time(i, series))
                print_mark(series, x_of(series_time(i, series)), 50 + 24 * row[i])
    }
    print "</svg>"
}

END {
    if (format == "svg") {
        print_plot()
        exit
    }
    print title() ".\n"
    print_main_table()
    print_portable_table()
    print_scaling_table()
    if (any_stale)
        print "\n† From an earlier build of Kiln."
}
