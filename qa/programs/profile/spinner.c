/* A kernel module that spins for a while when /sys/module/spinner/parameters/spin is written. */
#include <linux/jiffies.h>
#include <linux/module.h>

static int spin_in_module(const char *value, const struct kernel_param *parameter)
{
    unsigned long until = jiffies + HZ / 2;
    while (time_before(jiffies, until)) {}
    return 0;
}

static const struct kernel_param_ops operations = {.set = spin_in_module};
module_param_cb(spin, &operations, NULL, 0200);
MODULE_DESCRIPTION("Spends processor time for rtrace's tests");
MODULE_LICENSE("Dual MIT/GPL");
