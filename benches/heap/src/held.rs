//! What is held, after an idle second, of a program that tries to make an allocator hold much.

use crate::adversaries::ADVERSARIES;
use crate::card::{Card, MIB, Memory, Packing, Pages};

type Make = fn() -> Box<dyn Memory>;

const CONTENDERS: [(&str, Make); 4] = [
    ("Driver, by size", || Box::new(Pages::new(Packing::BySize))),
    ("Driver, mixed", || Box::new(Pages::new(Packing::Mixed))),
    ("Outboard", || Box::new(Card::cuda())),
    ("Outboard as firmware", || Box::new(Card::exclusive())),
];

pub fn held() {
    println!("\n| MiB held | Live | {} |", CONTENDERS.map(|contender| contender.0).join(" | "));
    println!("|---|---:{}|", "|---:".repeat(CONTENDERS.len()));
    for (name, adversary) in ADVERSARIES {
        let mut live = 0;
        let cells = CONTENDERS.map(|(_, make)| {
            let mut memory = make();
            live = adversary(&mut *memory);
            (memory.held_when_idle() / MIB).to_string()
        });
        println!("| {name} | {} | {} |", live / MIB, cells.join(" | "));
    }
}
