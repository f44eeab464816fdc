"""Lays files out as they are to be installed."""

def _folder_impl(ctx):
    folder = ctx.actions.declare_directory(ctx.label.name)
    commands = ["set -e"]
    for target, place in ctx.attr.contents.items():
        for file in target.files.to_list():
            path = "%s/%s" % (folder.path, place + file.basename if place.endswith("/") else place)
            commands.append("mkdir -p \"$(dirname '{1}')\"; cp -RL '{0}' '{1}'".format(file.path, path))
    ctx.actions.run_shell(
        inputs = ctx.files.contents,
        outputs = [folder],
        command = "\n".join(commands),
        use_default_shell_env = True,
    )
    return DefaultInfo(files = depset([folder]), runfiles = ctx.runfiles([folder]))

folder = rule(
    doc = "A folder of copies, named as the target is.",
    implementation = _folder_impl,
    attrs = {
        "contents": attr.label_keyed_string_dict(
            doc = "Each target's path in the folder. Under a path that ends in `/`, files keep their names.",
            allow_files = True,
        ),
    },
)
