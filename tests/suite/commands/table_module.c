/* A server module whose commands are new, or have the names and the declared keys of common modules' commands.
 * Each answers with its number of arguments.
 *
 * It declares the four functions that it uses, so that it builds without redismodule.h. */

typedef int Command(void *context, void **arguments, int count);

static void (*set_attributes)(void *context, const char *name, int version, int api_version);
static int (*create)(void *context, const char *name, Command *, const char *flags, int first, int last, int step);
static int (*reply)(void *context, long long number);

static int count_arguments(void *context, void **arguments, int count) {
    (void)arguments;
    return reply(context, count - 1);
}

int RedisModule_OnLoad(void *context) {
    /* A context starts with the function that finds all the others. */
    int (*find)(const char *name, void *function) = *(int (**)(const char *, void *))context;
    find("RedisModule_SetModuleAttribs", &set_attributes);
    find("RedisModule_CreateCommand", &create);
    find("RedisModule_ReplyWithLongLong", &reply);

    set_attributes(context, "novel", 1, 1);
    return create(context, "JSON.MGET", count_arguments, "readonly", 1, 1, 1) |
           create(context, "json.mset", count_arguments, "write", 1, -1, 3) |
           create(context, "cms.merge", count_arguments, "write", 1, 1, 1) |
           create(context, "tdigest.merge", count_arguments, "write", 1, 1, 1) |
           create(context, "ts.createrule", count_arguments, "write", 1, 1, 1) |
           create(context, "ts.deleterule", count_arguments, "write", 1, 1, 1) |
           create(context, "ts.madd", count_arguments, "write", 1, -1, 3) |
           create(context, "ts.mrange", count_arguments, "readonly", 0, 0, -1) |
           create(context, "ts.queryindex", count_arguments, "readonly", 0, 0, -1) |
           create(context, "novel.first", count_arguments, "write", 1, 1, 1) |
           create(context, "novel.second", count_arguments, "write", 2, 2, 1) |
           create(context, "novel.all", count_arguments, "readonly", 1, -1, 1) |
           create(context, "novel.keyless", count_arguments, "readonly", 0, 0, 0) |
           create(context, "novel.admin", count_arguments, "admin", 1, 1, 1);
}
