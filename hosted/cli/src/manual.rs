//! Manual pages and shell completions, made from the definition of the command line.

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};
use std::path::Path;

pub(crate) fn completions(shell: Shell, command: &Command) -> Result<String> {
    // The generators would offer hidden subcommands too.
    let shown = command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()).cloned();
    let mut command =
        Command::new("outboard").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "outboard", &mut script);
    Ok(String::from_utf8(script)?)
}

/// Writes a page for the command, and one for each subcommand.
pub(crate) fn write_pages(command: Command, folder: &Path) -> Result<()> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let shown = command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set());
    for command in shown.chain([&command]) {
        // The page's own synopsis would leave out the values of options.
        let usage = command.clone().render_usage().to_string().replacen("Usage: ", "", 1);
        let page = Man::new(command.clone().override_usage(usage))
            .source(concat!("Outboard ", env!("CARGO_PKG_VERSION")));
        let (path, mut text) = (folder.join(page.get_filename()), Vec::new());
        page.render(&mut text)?;
        text.extend(ending().to_roff().bytes());
        std::fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

fn ending() -> Roff {
    let mut roff = Roff::new();
    roff.control("SH", ["SEE ALSO"]).text([
        roman("The full manual is installed in "),
        bold("share/doc/outboard"),
        roman(". Its page "),
        bold("docs/command.md"),
        roman(" has the exit statuses, and "),
        bold("docs/settings.md"),
        roman(" lists the environment variables."),
    ]);
    roff
}
