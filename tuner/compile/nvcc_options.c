#include "compile/nvcc_options.h"

#include <string.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

/* Names without their dashes, between spaces. */
static const char FLAGS[] = " use_fast_math lineinfo generate-line-info G device-debug restrict w disable-warnings "
                            "extra-device-vectorization expt-relaxed-constexpr expt-extended-lambda extended-lambda "
                            "O0 O1 O2 O3 Wno-deprecated-gpu-targets Wno-deprecated-declarations ";
static const char VALUED[] = " std ftz prec-div prec-sqrt fmad maxrregcount rdc relocatable-device-code dopt Xptxas "
                             "ptxas-options diag-suppress diag-warn diag-error U undefine-macro Ofc Ofast-compile "
                             "static-global-template-stub jtd jump-table-density ";
/* What nvcc does anyway, or what concerns only host code. */
static const char IGNORED[] = " default-device device-as-default-execution-space device-int128 device-float128 "
                              "builtin-move-forward builtin-initializer-list minimal no-cache frandom-seed g debug "
                              "Xcompiler compiler-options forward-unknown-to-host-compiler t threads ";

static bool is_among(const char *name, const char *names, Arena *arena) {
    return strstr(names, arena_format(arena, " %s ", name)) != NULL;
}

static void add_macro(const char *macro, Arena *arena, NvccOptions *options) {
    const char *equals = strchrnul(macro, '=');
    if (!macro[strspn(macro, NAME_CHARACTERS "=.+-")])
        options->words[options->count++] = arena_format(arena, "-D%s", macro);
    else
        options->macros = arena_format(arena, "%s#define %.*s %s\n", options->macros, (int)(equals - macro), macro,
                                       *equals ? equals + 1 : "1");
}

static bool add_option(const char *option, const char *name, const char *value, Arena *arena, NvccOptions *options) {
    bool is_flag = !*value && is_among(name, FLAGS, arena);
    if (!is_flag && (!is_among(name, VALUED, arena) || value[strspn(value, NAME_CHARACTERS "=.,+-")]))
        return false;
    if (text_equal(name, "rdc") || text_equal(name, "relocatable-device-code"))
        options->is_relocatable |= text_equal(value, "true");
    else
        options->words[options->count++] =
            is_flag ? option : arena_format(arena, "%.*s%s=%s", (int)strspn(option, "-"), option, name, value);
    return true;
}

bool nvcc_options_read(const Unit *unit, Arena *arena, NvccOptions *options, Error *error) {
    *options = (NvccOptions){.words = arena_new(arena, unit->option_count + 2, sizeof(char *)),
                             .macros = "",
                             .is_relocatable = unit->link_count > 0};
    bool has_standard = false;
    for (size_t i = 0; i < unit->option_count; i++) {
        const char *option = unit->options[i], *start = option + strspn(option, "-");
        bool is_joined = option[0] == '-' && (option[1] == 'D' || option[1] == 'U');
        const char *name = arena_slice(arena, start, is_joined ? 1 : strcspn(start, "= "));
        const char *value = start + strlen(name) + strspn(start + strlen(name), "= ");
        if (!*value &&
            (is_among(name, VALUED, arena) || is_among(name, " Xcompiler compiler-options t threads ", arena)) &&
            i + 1 < unit->option_count)
            value = unit->options[++i];
        has_standard |= text_equal(name, "std");
        if (text_equal(name, "D") || text_equal(name, "define-macro"))
            add_macro(value, arena, options);
        else if (text_equal(name, "dc") || text_equal(name, "device-c"))
            options->is_relocatable = true;
        else if (!is_among(name, IGNORED, arena) &&
                 (start == option || !add_option(option, name, value, arena, options)))
            return error_set(error, STATUS_BAD_INPUT,
                             "'%s' is not among the options for device code that tune passes to nvcc", option);
    }
    if (!has_standard)
        options->words[options->count++] = "-std=c++17";
    if (options->is_relocatable)
        options->words[options->count++] = "-rdc=true";
    return true;
}
