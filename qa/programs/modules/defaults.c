/* Makes an object whose deprecated property gets its default. GLib warns of that only in a class
 * that it finds to have a constructor of its own. */
#include <glib-object.h>

typedef GObject Old;
typedef GObjectClass OldClass;
G_DEFINE_TYPE(Old, old, G_TYPE_OBJECT)

static void set(GObject *old, guint id, const GValue *value, GParamSpec *property) {
    g_print("%s = %d\n", property->name, g_value_get_int(value));
}

static void old_class_init(OldClass *class) {
    GParamFlags flags = G_PARAM_WRITABLE | G_PARAM_CONSTRUCT | G_PARAM_DEPRECATED;
    class->set_property = set;
    g_object_class_install_property(class, 1, g_param_spec_int("age", "", "", 0, 9, 7, flags));
}

static void old_init(Old *old) {}

static void show(const char *domain, GLogLevelFlags level, const char *text, gpointer unused) {
    g_print("%s\n", text);
}

int main(void) {
    g_setenv("G_ENABLE_DIAGNOSTIC", "1", TRUE);
    g_log_set_default_handler(show, NULL);
    g_object_unref(g_object_new(old_get_type(), NULL));
}
