/* Whether a model has changed, at a few nanoseconds a tensor. See python/watch.py.in. Python's lock guards all here. */
#include "runtime/library/library.h"

/* The latest dictionaries that changed, in a ring. */
enum { NOTED_CHANGES = 1024 };
static uint64_t changes[NOTED_CHANGES];
uint64_t tunefork_change_count;

typedef struct {
    uint64_t seen_count, dictionary_count;
    uint64_t words[]; /* the dictionaries' addresses in order, and then the spans */
} Watch;

int tunefork_note_change(int event, void *dictionary, void *key, void *value) {
    (void)event, (void)key, (void)value;
    changes[tunefork_change_count++ % NOTED_CHANGES] = (uintptr_t)dictionary;
    return 0;
}

static int compare_words(const void *left, const void *right) {
    const uint64_t *a = left, *b = right;
    return (*a > *b) - (*a < *b);
}

static bool keeps_dictionaries(Watch *watch) {
    if (tunefork_change_count - watch->seen_count > NOTED_CHANGES)
        return !watch->dictionary_count;
    for (; watch->seen_count < tunefork_change_count; watch->seen_count++)
        if (bsearch(&changes[watch->seen_count % NOTED_CHANGES], watch->words, watch->dictionary_count,
                    sizeof *watch->words, compare_words))
            return false;
    return true;
}

/* A span is an address, a count, and that many words as they were there. An address of 0 ends them. They are compared
 * in order, so a span may be of memory that an earlier one points to. */
static bool keeps_spans(const uint64_t *spans) {
    for (; spans[0]; spans += 2 + spans[1]) {
        const uint64_t *now = (const uint64_t *)spans[0];
        if (spans[1] == 1 ? *now != spans[2] : memcmp(now, spans + 2, spans[1] * sizeof *now) != 0)
            return false;
    }
    return true;
}

/* A dictionary, a key and its value, and so on. */
static bool keeps_items(PyObject *items) {
    for (ssize_t i = 0, count = PyTuple_Size(items); i < count; i += 3)
        if (PyDict_GetItem(PyTuple_GetItem(items, i), PyTuple_GetItem(items, i + 1)) != PyTuple_GetItem(items, i + 2))
            return false;
    return true;
}

/* `self` is a tuple: the Watch in a bytearray, and the items. */
static PyObject *is_unchanged(PyObject *self, PyObject *arguments) {
    (void)arguments;
    Watch *watch = (Watch *)PyByteArray_AsString(PyTuple_GetItem(self, 0));
    return PyBool_FromLong(keeps_dictionaries(watch) && keeps_items(PyTuple_GetItem(self, 1)) &&
                           keeps_spans(watch->words + watch->dictionary_count));
}

const PyMethodDef tunefork_is_unchanged = {"is_unchanged", is_unchanged, METH_NOARGS, NULL};
