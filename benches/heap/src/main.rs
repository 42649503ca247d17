//! Prints tables of the heap's speed beside its peers, and of its use of memory. See `./run`.

#[path = "../../../core/tests/sharing/adversaries.rs"]
mod adversaries;
#[path = "../../../core/tests/sharing/card.rs"]
mod card;
mod churn;
mod device;
mod gpu;
mod held;
mod ours;
mod peers;
mod speed;
mod traces;
mod umf;

use std::process::ExitCode;

const TABLES: [(&str, fn()); 6] = [
    ("speed", speed::speed),
    ("scale", speed::scale),
    ("instructions", speed::instructions),
    ("memory", traces::memory),
    ("held", held::held),
    ("gpu", gpu::gpu),
];

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    if let [verb, contender, workload] = &arguments[..]
        && verb == "--counted"
    {
        speed::counted(contender, workload);
        return ExitCode::SUCCESS;
    }
    if let [verb, adversary] = &arguments[..]
        && verb == "--on-gpu"
    {
        gpu::row(adversary);
        return ExitCode::SUCCESS;
    }
    if let Some(unknown) = arguments.iter().find(|name| TABLES.iter().all(|it| it.0 != *name)) {
        eprintln!("there is no table `{unknown}`: choose from {:?}", TABLES.map(|it| it.0));
        return ExitCode::FAILURE;
    }
    for (name, print) in TABLES {
        if arguments.is_empty() || arguments.iter().any(|wanted| wanted == name) {
            print();
        }
    }
    ExitCode::SUCCESS
}
