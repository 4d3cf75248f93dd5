/* Any text as a setting's name or value, by ipccache_configure and by the environment. Nothing is
 * shared here, so a directory that an input names is never made or opened. */
#include "fuzz.h"

/* A process reads its environment once. With the source in reach, each input can start afresh. */
#include "base/settings.c" // NOLINT(bugprone-suspicious-include)

static char *no_variables[] = {NULL};

static void start_afresh(char **variables)
{
    environ = variables;
    settings.loaded = frozen = false;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc;
    (void)argv;
    fuzz_check_log();
    return 0;
}

/* What `ipccache info` prints for a setting can be given back, and means the same. */
static void require_round_trip(enum setting setting)
{
    static struct setting_info info;
    uint64_t number = settings_get(setting);
    settings_describe(setting, &info);
    if (setting == SETTING_DIR) {
        REQUIRE(info.value[0] == '/');
        return;
    }
    REQUIRE_OK(ipccache_configure(info.name, info.value));
    REQUIRE(settings_get(setting) == number);
}

/* Both ways in agree, and a refused value leaves the default. */
static void set_both_ways(enum setting setting, const char *value)
{
    start_afresh(no_variables);
    uint64_t before = settings_get(setting);
    bool accepted = fuzz_succeeded(ipccache_configure(table[setting].name, value));
    uint64_t configured = settings_get(setting);
    REQUIRE(accepted || configured == before);
    require_round_trip(setting);

    char *variables[2] = {NULL};
    REQUIRE(asprintf(variables, PREFIX "%s=%s", table[setting].name, value) > 0);
    start_afresh(variables);
    REQUIRE(settings_get(setting) == configured);
    require_round_trip(setting);
    environ = no_variables;
    free(variables[0]);
}

/* The text is NAME=VALUE. */
static void set_by_any_name(char *text, bool too_late)
{
    char *variables[] = {text, "HOME=/nonexistent", NULL};
    start_afresh(variables);
    if (too_late)
        settings_freeze();
    (void)settings_get(SETTING_LOG);
    char *value = text + strcspn(text, "=");
    if (*value)
        *value++ = '\0';
    (void)fuzz_succeeded(ipccache_configure(text, value));
    for (enum setting setting = 0; setting < SETTING_COUNT; setting++)
        require_round_trip(setting);
    environ = no_variables;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct input input = {data, size};
    unsigned choice = input_byte(&input) % (SETTING_COUNT + 2);
    char *text = calloc(input.size + 1, 1);
    REQUIRE(text);
    memcpy(text, input.data, input.size);
    char **variables = environ;
    if (choice < SETTING_COUNT)
        set_both_ways(choice, text);
    else
        set_by_any_name(text, choice > SETTING_COUNT);
    environ = variables;
    free(text);
    return 0;
}
