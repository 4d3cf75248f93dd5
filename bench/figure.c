/* Judges and prints figures. */
#include "figure.h"

#include "tools/table.h"
#include "tools/text.h"

static const char *const verdict_names[] = {"", "met", "MISSED", "not measured"};
static const char *const unit_names[] = {"ns", "bytes", "percent", "count"};

/* What the limit applies to. */
static double figure_score(const struct figure *figure)
{
    switch (figure->rule) {
    case TIMES_FASTER:
        return figure->peer_value / figure->value;
    case TIMES_PEER:
        return figure->value / figure->peer_value;
    case ADDS_AT_MOST:
        return figure->value - figure->peer_value;
    default:
        return figure->value;
    }
}

enum verdict figure_verdict(const struct figure *figure)
{
    if (figure->rule == NO_TARGET)
        return VERDICT_NONE;
    double found = figure_score(figure);
    if (isnan(found) || isnan(figure->limit))
        return VERDICT_UNKNOWN;
    bool more_is_better = figure->rule == AT_LEAST || figure->rule == TIMES_FASTER;
    bool met = more_is_better ? found >= figure->limit : found <= figure->limit;
    return met ? VERDICT_MET : VERDICT_MISSED;
}

static struct text amount_text(double value, enum unit unit)
{
    struct text text;
    if (!isfinite(value))
        return isnan(value) ? (struct text){"-"} : (struct text){"never"};
    if (unit == UNIT_NS)
        return text_time(value);
    if (unit == UNIT_BYTES)
        return text_bytes(value);
    snprintf(text.chars, sizeof(text.chars), "%.4g%s", value, unit == UNIT_PERCENT ? "%" : "");
    return text;
}

/* A value of figure_score(), in words. */
static struct text score_text(const struct figure *figure, double value)
{
    struct text text;
    if (figure->rule == TIMES_FASTER || figure->rule == TIMES_PEER) {
        const char *of = figure->rule == TIMES_FASTER ? " as fast" : "";
        snprintf(text.chars, sizeof(text.chars), "%.*fx%s", value < 100 ? 2 : 0, value, of);
    } else if (figure->rule == ADDS_AT_MOST) {
        snprintf(text.chars, sizeof(text.chars), "%c%.40s", value < 0 ? '-' : '+',
                 amount_text(fabs(value), figure->unit).chars);
    } else {
        text = amount_text(value, figure->unit);
    }
    return text;
}

static struct text target_text(const struct figure *figure)
{
    struct text text = {""};
    if (figure->rule != NO_TARGET && !isnan(figure->limit))
        snprintf(text.chars, sizeof(text.chars), "%s %.40s",
                 figure->rule == AT_LEAST || figure->rule == TIMES_FASTER ? ">=" : "<=",
                 score_text(figure, figure->limit).chars);
    return text;
}

void figures_print(const struct figure *figures, size_t count, bool judge)
{
    struct table table = {.alignment = "lrrlrrll"};
    table_row(&table, "FIGURE|THREADS|VALUE|BESIDE||RESULT|TARGET|VERDICT");
    for (const struct figure *figure = figures; figure < figures + count; figure++) {
        bool compared = figure->rule >= TIMES_FASTER && !isnan(figure_score(figure));
        table_cell(&table, "%s", figure->name);
        table_cell(&table, "%.0u", figure->threads);
        table_cell(&table, "%s", amount_text(figure->value, figure->unit).chars);
        table_cell(&table, "%s", figure->peer ? figure->peer : "");
        table_cell(&table, "%s",
                   figure->peer ? amount_text(figure->peer_value, figure->unit).chars : "");
        table_cell(&table, "%s", compared ? score_text(figure, figure_score(figure)).chars : "");
        table_cell(&table, "%s", target_text(figure).chars);
        bool explain = figure->note && isnan(figure->value + figure->peer_value + figure->limit);
        const char *verdict = judge ? verdict_names[figure_verdict(figure)] : "";
        table_cell(&table, "%s%s%s", verdict, explain && *verdict ? ": " : "",
                   explain ? figure->note : "");
    }
    table_print(&table);
}

void figure_json(const struct figure *figure, bool judge, struct json *json)
{
    json_open(json, NULL, '{');
    json_string(json, "group", figure->group);
    json_string(json, "name", figure->name);
    if (figure->threads > 0)
        json_integer(json, "threads", figure->threads);
    json_string(json, "unit", unit_names[figure->unit]);
    json_number(json, "value", figure->value);
    if (figure->peer) {
        json_string(json, "peer", figure->peer);
        json_number(json, "peer_value", figure->peer_value);
    }
    if (figure->rule != NO_TARGET) {
        json_string(json, "target", target_text(figure).chars);
        json_string(json, "verdict", judge ? verdict_names[figure_verdict(figure)] : NULL);
    }
    json_close(json, '}');
}
