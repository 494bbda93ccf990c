/* GObjects by every public constructor, and some that GLib's own libraries make. */
#define GLIB_DISABLE_DEPRECATION_WARNINGS
#include <gio/gio.h>

#include "../steps.h"

typedef struct {
    GObject parent;
    char payload[1000];
} Thing;
typedef GObjectClass ThingClass;
G_DEFINE_TYPE(Thing, thing, G_TYPE_OBJECT)

/* While this is set, the constructor gives it out again. */
static GObject *singleton;

static GObject *construct(GType type, guint count, GObjectConstructParam *properties) {
    if (singleton)
        return g_object_ref(singleton);
    return G_OBJECT_CLASS(thing_parent_class)->constructor(type, count, properties);
}

static void thing_class_init(ThingClass *class) { class->constructor = construct; }
static void thing_init(Thing *thing) {}

static gpointer by_list(const char *first, ...) {
    va_list list;
    va_start(list, first);
    gpointer object = g_object_new_valist(G_TYPE_OBJECT, first, list);
    va_end(list);
    return object;
}

#define MAKES(type, call) \
    CHECK(call);          \
    step(#call, "gobject.alloc.count=1 gobject.alloc.bytes=%zu", sizeof(type))

int main(void) {
    begin();
    /* A subclass first, so that the root class is initialised on its behalf. */
    GObject *thing, *plain, *floating;
    MAKES(Thing, thing = g_object_new(thing_get_type(), NULL));
    MAKES(GObject, plain = g_object_new(G_TYPE_OBJECT, NULL));
    MAKES(GObject, g_object_newv(G_TYPE_OBJECT, 0, NULL));
    MAKES(GObject, g_object_new_with_properties(G_TYPE_OBJECT, 0, NULL, NULL));
    MAKES(GObject, by_list(NULL));
    MAKES(GObject, floating = g_object_new(G_TYPE_INITIALLY_UNOWNED, NULL));
    MAKES(GCancellable, g_cancellable_new());

    GObject *group = G_OBJECT(g_binding_group_new());
    GTypeQuery query;
    g_type_query(G_OBJECT_TYPE(group), &query);
    step("inside libgobject", "gobject.alloc.count=1 gobject.alloc.bytes=%u", query.instance_size);

    singleton = thing;
    CHECK(g_object_new(thing_get_type(), NULL) == thing);
    step("singleton", "gobject.ref.count=1");
    g_object_ref(plain);
    g_object_ref_sink(plain);
    g_object_ref_sink(floating);
    step("references", "gobject.ref.count=2 gobject.unref.count=0");
    g_object_unref(plain);
    g_object_unref(plain);
    g_object_unref(thing);
    step("all but the last", "gobject.ref.count=0 gobject.unref.count=3");
    g_object_unref(thing);
    g_clear_object(&plain);
    step("the last", "gobject.unref.count=0 gobject.free.count=2 gobject.free.bytes=%zu",
         sizeof(Thing) + sizeof(GObject));

    GValue value = G_VALUE_INIT;
    g_value_take_object(g_value_init(&value, G_TYPE_OBJECT), floating);
    g_value_unset(&value);
    step("freed inside libgobject", "gobject.free.count=1 gobject.free.bytes=%zu", sizeof(GObject));
    end();
    return 0;
}
