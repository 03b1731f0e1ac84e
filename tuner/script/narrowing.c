/* --family and --set, over the families of a task and of its stages: the part of space.h that narrows a space. */
#include <string.h>

#include "script/space.h"

/* A family of the task or of a stage. */
typedef struct {
    Space *owner;
    Family *family;
    bool *excluded;
    const char *full_name; /* "STAGE.FAMILY" for a stage's */
    Parameter *named;      /* by the setting at hand; may be NULL */
} Member;

static Member *list_members(Space *space, size_t *count) {
    size_t total = space->family_count;
    for (size_t i = 0; i < space->stage_count; i++)
        total += space->stages[i].family_count;
    Member *members = arena_new(&space->arena, total, sizeof *members);
    *count = 0;
    for (size_t i = 0; i <= space->stage_count; i++) {
        Space *owner = i ? &space->stages[i - 1] : space;
        for (size_t j = 0; j < owner->family_count; j++) {
            const char *name = owner->families[j].name;
            members[(*count)++] = (Member){owner, &owner->families[j], &owner->excluded[j],
                                           i ? arena_format(&space->arena, "%s.%s", owner->name, name) : name, NULL};
        }
    }
    return members;
}

/* A script may give `auto` another name. */
static bool is_called(const Member *member, const char *const *names, size_t count) {
    return text_find(member->family->name, names, count) >= 0 || text_find(member->full_name, names, count) >= 0 ||
           (member->family->is_generated && !member->owner->is_stage && text_find("auto", names, count) >= 0);
}

static bool is_hand_written(const Member *member) {
    return !member->owner->is_template && !member->family->is_generated;
}

static bool check_family(const Space *space, const Member *members, size_t count, const char *name, Error *error) {
    SCOPED(text_free) Text known = {0};
    bool found = false;
    for (size_t i = 0; i < count; i++) {
        found |= is_called(&members[i], &name, 1);
        text_add_item(&known, members[i].full_name);
    }
    if (!found)
        error_format(error, STATUS_BAD_INPUT, "unknown family '%s'; %s has %s", name, space->name, text_string(&known));
    return found;
}

bool space_select_families(Space *space, const char *const *names, size_t count, Error *error) {
    size_t member_count = 0;
    Member *members = list_members(space, &member_count);
    for (size_t i = 0; i < count; i++)
        if (!check_family(space, members, member_count, names[i], error))
            return false;
    int guest = space_find_guest(space);
    for (size_t i = 0; i < member_count; i++)
        for (size_t j = 0; j < member_count; j++)
            *members[i].excluded |=
                (members[j].owner == members[i].owner || ((int)i == guest && is_hand_written(&members[j]))) &&
                is_called(&members[j], names, count) && !is_called(&members[i], names, count);
    return true;
}

/* Reads `word` as the kind of value that the parameter has. */
static bool read_value(const Parameter *parameter, const char *word, Value *value) {
    Value readings[] = {{.kind = VALUE_NUMBER},
                        {.kind = VALUE_BOOLEAN, .number = text_equal(word, "true")},
                        {.kind = VALUE_STRING, .string = word}};
    bool readable[] = {text_to_number(word, &readings[0].number), text_equal(word, "true") || text_equal(word, "false"),
                       *word != '\0'};
    for (int listed = 1; listed >= 0; listed--) {
        for (size_t i = 0; i < COUNT_OF(readings); i++) {
            *value = readings[i];
            if (readable[i] &&
                (listed ? parameter_find(parameter, value) >= 0 : value->kind == parameter->values[0].kind))
                return true;
        }
    }
    return false;
}

static bool names_parameter(const Member *member, const char *own, const char *name, Arena *arena) {
    const char *const spellings[] = {own, arena_format(arena, "%s.%s", member->family->name, own),
                                     arena_format(arena, "%s.%s", member->full_name, own),
                                     member->owner->is_stage ? arena_format(arena, "%s.%s", member->owner->name, own)
                                                             : own};
    return text_find(name, spellings, COUNT_OF(spellings)) >= 0;
}

static bool find_parameters(Member *members, size_t count, const char *name, Arena *arena, Error *error) {
    const char **known = arena_new(arena, count * CONFIG_MAX_PARAMETERS, sizeof *known);
    size_t known_count = 0;
    bool found = false;
    for (Member *member = members; member < members + count; member++) {
        for (size_t i = 0; i < member->family->parameter_count; i++) {
            Parameter *parameter = &member->family->parameters[i];
            known[known_count++] = parameter->name;
            if (names_parameter(member, parameter->name, name, arena))
                member->named = parameter;
        }
        found |= member->named != NULL;
    }
    return found || error_set(error, STATUS_BAD_INPUT, "unknown parameter '%s'%s", name,
                              label_suggestion(name, known, known_count).text);
}

static bool any_lists(const Member *members, size_t count, const char *word) {
    Value value;
    for (size_t i = 0; i < count; i++)
        if (members[i].named && read_value(members[i].named, word, &value) &&
            parameter_find(members[i].named, &value) >= 0)
            return true;
    return false;
}

/* Whoever sets a parameter of the script's own kernels means those, whatever names a guest's templates use. */
static void spare_guest(Space *space, Member *members, size_t count) {
    int guest = space_find_guest(space);
    bool is_own = false;
    for (size_t i = 0; guest >= 0 && i < count; i++)
        is_own |= members[i].named && is_hand_written(&members[i]);
    if (!is_own)
        return;
    space->excluded[guest] = true;
    for (size_t i = 0; i < count; i++)
        members[i].named = is_hand_written(&members[i]) ? members[i].named : NULL;
}

bool space_set_values(Space *space, const char *setting, Error *error) {
    Arena *arena = &space->arena;
    const char *equals = strchr(setting, '=');
    if (!equals)
        return error_set(error, STATUS_BAD_INPUT, "'%s' is not of the form PARAM=V,V", setting);
    size_t count = 0, word_count = 0;
    Member *members = list_members(space, &count);
    if (!find_parameters(members, count, arena_slice(arena, setting, (size_t)(equals - setting)), arena, error))
        return false;
    spare_guest(space, members, count);
    char **words = text_split(arena, equals + 1, ',', &word_count);
    Parameter *narrowed = arena_new(arena, count, sizeof *narrowed);
    for (size_t i = 0; i < count; i++) {
        const Parameter *named = members[i].named;
        if (!named)
            continue;
        narrowed[i] = (Parameter){
            .name = named->name, .in_place = named->in_place, .values = arena_new(arena, word_count, sizeof(Value))};
        for (size_t j = 0; j < word_count; j++) {
            Value value;
            bool is_new = !any_lists(members, count, words[j]), readable = read_value(named, words[j], &value);
            space->has_unlisted_values |= is_new;
            if (is_new && !readable)
                return error_set(error, STATUS_BAD_INPUT, "'%s' is not the kind of value that %s takes", words[j],
                                 named->name);
            if (readable && (is_new || parameter_find(named, &value) >= 0) && parameter_find(&narrowed[i], &value) < 0)
                narrowed[i].values[narrowed[i].value_count++] = value;
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (members[i].named && narrowed[i].value_count)
            *members[i].named = narrowed[i];
        else if (members[i].named)
            *members[i].excluded = true;
    }
    return true;
}
