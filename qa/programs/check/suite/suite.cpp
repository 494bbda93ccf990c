// A suite with a singleton and each style of death test. With SUITE_LEAKS set, one test leaks.
#include <gtest/gtest.h>

#include <cstdlib>
#include <map>
#include <string>

static std::map<std::string, int> &registry() {
    static auto *the = new std::map<std::string, int>;
    return *the;
}

TEST(Registry, Keeps) {
    registry()["a name that is too long to be kept in place"] = 1;
    EXPECT_EQ(registry().size(), 1u);
}

TEST(Registry, Counts) {
    int *counts = new int[25]();  // The leak.
    EXPECT_EQ(counts[3], 0);
    if (!std::getenv("SUITE_LEAKS"))
        delete[] counts;
}

TEST(RegistryDeathTest, Aborts) {
    EXPECT_DEATH(std::abort(), "");
}

TEST(RegistryDeathTest, Exits) {
    EXPECT_EXIT(std::exit(++registry()["another name that is too long for that"]), testing::ExitedWithCode(1), "");
}

TEST(RegistryDeathTest, AbortsInANewProgram) {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    EXPECT_DEATH(std::abort(), "");
}
