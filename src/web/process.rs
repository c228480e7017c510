//! What the process costs its machine. Only Linux says.

use std::fs;

use rustix::param::{clock_ticks_per_second, page_size};

pub struct Usage {
    pub cpu_seconds: f64,
    pub resident_bytes: u64,
}

impl Usage {
    pub fn read() -> Option<Self> {
        let stat = fs::read_to_string("/proc/self/stat").ok()?;
        // The second field is the program's name, which may hold spaces and brackets.
        let (_, from_third) = stat.rsplit_once(')')?;
        let field = |number: usize| from_third.split_whitespace().nth(number - 3)?.parse::<u64>().ok();
        let (user_ticks, system_ticks, resident_pages) = (field(14)?, field(15)?, field(24)?);
        Some(Self {
            cpu_seconds: (user_ticks + system_ticks) as f64 / clock_ticks_per_second() as f64,
            resident_bytes: resident_pages * page_size() as u64,
        })
    }
}
