//! The commands and their options.

use clap::builder::ValueParser;
use clap::{Arg, ArgAction, Command};
use shardfeed_prepare::{CACHE_OPTIONS, DATASET_OPTIONS, OptionInfo};

const SHELLS: [&str; 5] = ["bash", "zsh", "fish", "elvish", "powershell"];

const MESSAGES: &[OptionInfo] = &[
    OptionInfo::switch("json", "Print results, and logs, as JSON"),
    OptionInfo::switch("quiet", "Print no progress and no summary"),
    OptionInfo::switch("verbose", "Log each step"),
];

const OUTPUTS: &[OptionInfo] = &[
    OptionInfo::one(
        "write_manifest",
        "FILE",
        "Write the manifest, with which the job runs offline",
    ),
    OptionInfo::one(
        "export",
        "DIR",
        "Lay the files out for programs that know nothing of shardfeed",
    ),
    OptionInfo::one("hub_cache", "DIR", "Lay the tokenizer out as a Hugging Face cache"),
];

const SOCKET: OptionInfo = OptionInfo::one("socket", "PATH", "The daemon's socket");

const PREFETCH: &[OptionInfo] = &[
    OptionInfo::switch("download_only", "Fetch and verify, but build no tables"),
    OptionInfo::switch(
        "count_only",
        "Count the rows and keep nothing, for data larger than the disk",
    ),
    OptionInfo::one(
        "part",
        "I/N|auto",
        "Do only share I of N, from 0; auto asks Slurm or an Indexed Job",
    ),
];

const SERVING: &[OptionInfo] = &[
    SOCKET,
    OptionInfo::switch(
        "on_demand",
        "Be ready once the rows are counted, and fetch shards as ranks ask for them",
    ),
    OptionInfo::switch(
        "streamed",
        "Be ready once the files are listed, for Loaders with shuffle=Streamed",
    ),
    OptionInfo::one(
        "listen",
        "ADDR",
        "Serve /healthz, /readyz, /metrics and peers, at HOST:PORT, or at PORT on all IPv4 and IPv6 addresses",
    ),
    OptionInfo::switch(
        "trust_group",
        "Let all who can reach the socket open any source or file, with the daemon's rights",
    ),
    OptionInfo::one(
        "peers",
        "LIST",
        "The job's daemons: host:port,…, a Slurm host list, or a headless Service",
    ),
    OptionInfo::one("peer_token", "TOKEN", "The secret that peers share"),
];

const WAIT: &[OptionInfo] = &[
    SOCKET,
    OptionInfo::one(
        "timeout",
        "TIME",
        "Give up after this long without progress [default: 10m]",
    ),
    OptionInfo::one(
        "start_timeout",
        "TIME",
        "Give up if no daemon has answered at all by then",
    ),
];
const STATUS: &[OptionInfo] = &[SOCKET, OptionInfo::switch("watch", "Print it again every second")];
const VERIFY: &[OptionInfo] = &[OptionInfo::switch(
    "repair",
    "Fetch and build again whatever is damaged or missing",
)];
const TRACE: &[OptionInfo] = &[
    OptionInfo::one(
        "state",
        "FILE",
        "A Loader's state_dict() as JSON, or a Trainer's trainer_state.json",
    ),
    OptionInfo::one("step", "N", "The step to show [default: the one that comes next]"),
    OptionInfo::one("epoch", "N", "The epoch of that step [default: the state's]"),
    OptionInfo::one("batch_size", "N", "Each rank's rows [default: 1, or one for each lane]"),
    OptionInfo::one("world_size", "N", "The job's ranks [default: 1]"),
    OptionInfo::one("split", "NAME", "The Loader's split, with any slice [default: train]"),
];
const INITIALIZER: &[OptionInfo] = &[OptionInfo::one(
    "output",
    "DIR",
    "Where the files go [default: /workspace/dataset]",
)];
const LIST: &[OptionInfo] = &[OptionInfo::switch("files", "List each blob and table")];
const DRY_RUN: OptionInfo = OptionInfo::switch("dry_run", "Say what would go, and remove nothing");
const COLLECT: &[OptionInfo] = &[
    OptionInfo::one(
        "older_than",
        "TIME",
        "Also remove what has not been used for this long, such as 30d",
    ),
    DRY_RUN,
];
const UNPIN: &[OptionInfo] = &[OptionInfo::switch("all", "Undo every pin")];
const REMOVE: &[OptionInfo] = &[
    OptionInfo::switch("all", "Remove everything that is not in use"),
    DRY_RUN,
];

/// The options that a command reads from the environment, besides the dataset's.
pub(crate) fn options_of(command: &str) -> Vec<OptionInfo> {
    let own = match command {
        "prefetch" => [PREFETCH, OUTPUTS].concat(),
        "serve" | "run" => [SERVING, OUTPUTS].concat(),
        "wait" => WAIT.to_vec(),
        "status" => STATUS.to_vec(),
        "verify" => VERIFY.to_vec(),
        "trace" => TRACE.to_vec(),
        "initializer" => INITIALIZER.to_vec(),
        "ls" => LIST.to_vec(),
        "gc" => COLLECT.to_vec(),
        "unpin" => UNPIN.to_vec(),
        "rm" => REMOVE.to_vec(),
        _ => Vec::new(),
    };
    [&own, CACHE_OPTIONS, MESSAGES].concat()
}

/// Every option of every command.
pub(crate) fn all_options() -> Vec<OptionInfo> {
    [
        PREFETCH,
        OUTPUTS,
        SERVING,
        WAIT,
        STATUS,
        VERIFY,
        TRACE,
        INITIALIZER,
        LIST,
        COLLECT,
        REMOVE,
        DATASET_OPTIONS,
        CACHE_OPTIONS,
        MESSAGES,
    ]
    .concat()
}

fn flag(option: &OptionInfo) -> Arg {
    // Clap wants static names, and these few live as long as the process.
    let long: &'static str = option.flag().leak();
    let arg = Arg::new(option.name)
        .long(long)
        .help(option.help)
        .short((option.name == "write_manifest").then_some('o'));
    match option.value {
        None => arg.action(ArgAction::SetTrue),
        Some(value) => arg
            .value_name(value)
            .action(if option.repeats || option.name == "where" {
                ArgAction::Append
            } else {
                ArgAction::Set
            }),
    }
}

fn headed(heading: &'static str, options: &'static [OptionInfo]) -> impl Iterator<Item = Arg> {
    options.iter().map(move |option| flag(option).help_heading(heading))
}

fn plain(name: &'static str, about: &'static str, options: &'static [OptionInfo], examples: &str) -> Command {
    let examples: String = examples.lines().map(|line| format!("\n  shardfeed {line}")).collect();
    Command::new(name)
        .about(about)
        .args(options.iter().map(flag))
        .after_help(format!("Examples:{examples}"))
}

fn with_dataset(command: Command) -> Command {
    let source = Arg::new("source").value_name("SOURCE").num_args(1..).action(ArgAction::Append).help(
        "fashion-mnist, mnist, c4, hf://datasets/ORG/NAME, a URL, s3://, gs://, az://, a path or glob, or a manifest",
    );
    command.arg(source).args(headed("Dataset", DATASET_OPTIONS))
}

fn with_outputs(command: Command) -> Command {
    with_dataset(command).args(headed("Outputs", OUTPUTS))
}

pub(crate) fn command() -> Command {
    let prefetch = plain(
        "prefetch",
        "Fetch, verify and decode a dataset into the cache",
        PREFETCH,
        "prefetch fashion-mnist -o fashion.json\n\
         prefetch c4 --max-shards 10 --tokenizer gpt2 -o c4.json\n\
         prefetch 'https://example.com/part-{000..127}.jsonl.gz' --checksums SHA256SUMS",
    );
    let serve = plain(
        "serve",
        "Serve tables to this node's ranks until stopped",
        SERVING,
        "serve c4.json --socket /run/shardfeed/sock --listen 0.0.0.0:7070",
    );
    let run = plain(
        "run",
        "Prepare, serve while COMMAND runs, and exit with its code",
        SERVING,
        "run fashion-mnist -- torchrun --nproc-per-node 8 train.py",
    );
    let program = Arg::new("command")
        .value_name("COMMAND")
        .num_args(1..)
        .last(true)
        .required(true);
    let verify = plain(
        "verify",
        "Rehash everything that a manifest names",
        VERIFY,
        "verify c4.json --repair",
    );
    let targets = Arg::new("source")
        .value_name("SOURCE|DIGEST")
        .num_args(1..)
        .help("A source, a manifest, or the start of a digest");
    let manifests = Arg::new("source").value_name("MANIFEST").num_args(1..);
    let cache = Command::new("cache")
        .about("List, clean, pin or limit the cache")
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands([
            plain("ls", "List the datasets, and the room that they take", LIST, "cache ls"),
            plain(
                "gc",
                "Remove what dead processes left, and evict down to the limit",
                COLLECT,
                "cache gc --cache-limit 200GB\ncache gc --older-than 30d --dry-run",
            ),
            plain(
                "rm",
                "Remove a dataset's blobs and tables, unless they are in use",
                REMOVE,
                "cache rm fashion-mnist",
            )
            .arg(targets),
            plain(
                "pin",
                "Keep a manifest's blobs and tables from being evicted or removed",
                &[],
                "cache pin c4.json",
            )
            .arg(manifests.clone().required(true)),
            plain("unpin", "Undo a pin", UNPIN, "cache unpin c4.json").arg(manifests),
            plain(
                "limit",
                "Show or set a limit that holds for all who use the cache",
                &[],
                "cache limit 2TB",
            )
            .arg(Arg::new("source").value_name("SIZE|none")),
        ]);
    Command::new("shardfeed")
        .bin_name("shardfeed")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Fetches a dataset once, verifies it, and feeds it to every training rank")
        .after_help("Each long option is also the variable SHARDFEED_<OPTION>, and SOURCE is SHARDFEED_SOURCE.")
        .subcommand_required(true)
        .arg_required_else_help(true)
        .args_override_self(true)
        .args(
            headed("Cache and network", CACHE_OPTIONS)
                .chain(headed("Messages", MESSAGES))
                .map(|arg| arg.global(true)),
        )
        .subcommands([
            with_outputs(prefetch),
            with_outputs(serve),
            with_outputs(run).arg(program.value_parser(ValueParser::os_string())),
            plain(
                "wait",
                "Wait until the daemon's data is ready",
                WAIT,
                "wait --socket /run/shardfeed/sock",
            ),
            with_dataset(verify),
            with_dataset(plain(
                "inspect",
                "Show the splits, schema, counts and first rows",
                &[],
                "inspect data/",
            )),
            with_dataset(plain(
                "trace",
                "Print the documents of a step, from a saved state",
                TRACE,
                "trace data.json --state state.json --batch-size 8 --world-size 64 --step 41200",
            )),
            plain(
                "status",
                "Show downloads, ranks, rates and stalls",
                STATUS,
                "status --watch",
            ),
            cache,
            plain(
                "initializer",
                "Download STORAGE_URI, as Kubeflow's dataset initializer",
                INITIALIZER,
                "initializer",
            ),
            plain(
                "completions",
                "Print a shell's completion script",
                &[],
                "completions bash > ~/.local/share/bash-completion/completions/shardfeed",
            )
            .arg(
                Arg::new("source")
                    .value_name("SHELL")
                    .required(true)
                    .value_parser(SHELLS),
            ),
        ])
}
