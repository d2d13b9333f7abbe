"""The checked form of a spec, and the tools that read, edit and print one."""
