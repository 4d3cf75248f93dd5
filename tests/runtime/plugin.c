/* A plug-in that runs the program's code under the dynamic loader's lock. */
void plugin_hook(void);

__attribute__((constructor)) static void plugin_load(void)
{
    plugin_hook();
}

__attribute__((destructor)) static void plugin_unload(void)
{
    plugin_hook();
}
