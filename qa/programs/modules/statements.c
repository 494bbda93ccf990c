/* SQLite's connections and statements, for the worked example of a generated module. */
#include <sqlite3.h>

#include "../steps.h"

#define CONNECTIONS "custom.sqlite3_connection."
#define STATEMENTS "custom.sqlite3_statement."

int main(void) {
    sqlite3 *db, *other;
    sqlite3_stmt *first, *second, *none;
    begin();
    CHECK(sqlite3_open(":memory:", &db) == SQLITE_OK);
    CHECK(sqlite3_open_v2("missing", &other, SQLITE_OPEN_READONLY, NULL) == SQLITE_CANTOPEN);
    step("open", CONNECTIONS "alloc.count=2");
    CHECK(sqlite3_prepare_v2(db, "select 1", -1, &first, NULL) == SQLITE_OK);
    CHECK(sqlite3_prepare16_v3(db, u"select 2", -1, 0, &second, NULL) == SQLITE_OK);
    step("prepare", STATEMENTS "alloc.count=2");
    CHECK(sqlite3_prepare_v2(db, "selec", -1, &none, NULL) == SQLITE_ERROR);
    step("bad SQL", STATEMENTS "fail.count=1");
    CHECK(sqlite3_close(db) == SQLITE_BUSY);
    idle_step("close refused");
    CHECK(sqlite3_exec(db, "create table t(a); insert into t values (1)", NULL, NULL, NULL) == 0);
    idle_step("the library's own statements");
    sqlite3_finalize(first);
    sqlite3_finalize(second);
    sqlite3_finalize(NULL);
    step("finalize", STATEMENTS "free.count=2");
    CHECK(sqlite3_close(db) == SQLITE_OK && sqlite3_close_v2(other) == SQLITE_OK);
    step("close", CONNECTIONS "free.count=2");
    end();
    return 0;
}
