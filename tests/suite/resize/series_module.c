/* A stand-in for RedisTimeSeries, with its type's name and the two fields of TS.INFO that tell of compaction rules. As
 * there, DUMP leaves the rules out. It also lists one search index.
 *
 * It declares the functions that it uses, so that it builds without redismodule.h. */

#include <stdlib.h>

typedef int Command(void *context, void **arguments, int count);
typedef struct {
    int has_source, has_rule;
} Series;

static void (*set_attributes)(void *context, const char *name, int version, int api_version);
static int (*create_command)(void *context, const char *name, Command *, const char *flags, int, int, int);
static void *(*create_type)(void *context, const char *name, int version, void *methods);
static void *(*open_key)(void *context, void *name, int mode);
static void (*close_key)(void *key);
static void *(*get_value)(void *key);
static int (*set_value)(void *key, void *type, void *value);
static int (*reply_array)(void *context, long length);
static int (*reply_text)(void *context, const char *text);
static int (*reply_null)(void *context);
static void *type;

enum { READ = 1, WRITE = 2 };

static void *load(void *io, int version) {
    (void)io, (void)version;
    return calloc(1, sizeof(Series));
}

static void save(void *io, void *value) {
    (void)io, (void)value;
}

static Series *series(void *context, void *name, int mode) {
    void *key = open_key(context, name, mode);
    if (mode == WRITE && !get_value(key)) set_value(key, type, load(NULL, 0));
    Series *found = get_value(key);
    close_key(key);
    return found;
}

static int create(void *context, void **arguments, int count) {
    if (count == 2) series(context, arguments[1], WRITE);
    return reply_text(context, "OK");
}

static int create_rule(void *context, void **arguments, int count) {
    if (count >= 3) {
        series(context, arguments[1], WRITE)->has_rule = 1;
        series(context, arguments[2], WRITE)->has_source = 1;
    }
    return reply_text(context, "OK");
}

static int info(void *context, void **arguments, int count) {
    Series *found = count == 2 ? series(context, arguments[1], READ) : NULL;
    if (!found) return reply_null(context);
    reply_array(context, 4);
    reply_text(context, "sourceKey");
    found->has_source ? reply_text(context, "source") : reply_null(context);
    reply_text(context, "rules");
    reply_array(context, found->has_rule);
    return found->has_rule ? reply_text(context, "rule") : 0;
}

static int list_indexes(void *context, void **arguments, int count) {
    (void)arguments, (void)count;
    reply_array(context, 1);
    return reply_text(context, "products");
}

int RedisModule_OnLoad(void *context) {
    /* A context starts with the function that finds all the others. */
    int (*find)(const char *name, void *function) = *(int (**)(const char *, void *))context;
    find("RedisModule_SetModuleAttribs", &set_attributes);
    find("RedisModule_CreateCommand", &create_command);
    find("RedisModule_CreateDataType", &create_type);
    find("RedisModule_OpenKey", &open_key);
    find("RedisModule_CloseKey", &close_key);
    find("RedisModule_ModuleTypeGetValue", &get_value);
    find("RedisModule_ModuleTypeSetValue", &set_value);
    find("RedisModule_ReplyWithArray", &reply_array);
    find("RedisModule_ReplyWithSimpleString", &reply_text);
    find("RedisModule_ReplyWithNull", &reply_null);

    struct {
        unsigned long long version;
        void *(*load)(void *, int);
        void (*save)(void *, void *);
        void *rewrite, *memory, *digest;
        void (*free)(void *);
    } methods = {1, load, save, NULL, NULL, NULL, free};
    set_attributes(context, "timeseries", 1, 1);
    type = create_type(context, "TSDB-TYPE", 0, &methods);
    return create_command(context, "ts.create", create, "write", 1, 1, 1) |
           create_command(context, "ts.createrule", create_rule, "write", 1, 2, 1) |
           create_command(context, "ft._list", list_indexes, "readonly", 0, 0, 0) |
           create_command(context, "ts.info", info, "readonly", 1, 1, 1);
}
