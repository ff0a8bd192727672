/* A stand-in for an external TFLite delegate: no real one is to be had without its hardware.
   It takes as many of the first nodes as its one option says, and computes nothing.
   The structures are laid out as in tensorflow/lite/core/c/common.h, as far as they are used. */
#include <stdint.h>
#include <stdlib.h>

typedef struct { int size, data[]; } Integers;
typedef struct { void *init, *free, *prepare, *invoke, *rest[12]; } Kernel;
typedef struct Context Context;
typedef struct { intptr_t count; void *prepare, *buffers[3]; int64_t flags; void *rest[4]; } Delegate;
struct Context { void *before[8]; int (*replace)(Context *, Kernel, Integers *, Delegate *); };

static int succeed(void *context, void *node) { return 0; }

static int prepare(Context *context, Delegate *delegate) {
    Integers *nodes = malloc(sizeof(int) * (delegate->count + 1));
    for (nodes->size = 0; nodes->size < delegate->count; nodes->size++) nodes->data[nodes->size] = nodes->size;
    int status = context->replace(context, (Kernel){.prepare = succeed, .invoke = succeed}, nodes, delegate);
    free(nodes);
    return status;
}

Delegate *tflite_plugin_create_delegate(char **keys, char **values, size_t options, void *report) {
    Delegate *delegate = calloc(1, sizeof(Delegate));
    delegate->count = options ? atoi(values[0]) : 0;
    delegate->prepare = prepare;
    return delegate;
}

void tflite_plugin_destroy_delegate(Delegate *delegate) { free(delegate); }
