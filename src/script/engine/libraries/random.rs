//! `math.random`, from the generator that Redis uses: POSIX's `lrand48`.

use std::cell::Cell;
use std::rc::Rc;

use mlua::Result;

use crate::script::engine::native::Library;

#[derive(Default)]
pub struct Random(Cell<u64>);

impl Random {
    pub fn seed(&self, state: u64) {
        self.0.set(state);
    }

    fn fraction(&self) -> f64 {
        self.0.update(|state| state.wrapping_mul(0x5_DEEC_E66D).wrapping_add(0xB) & ((1 << 48) - 1));
        ((self.0.get() >> 17) % i32::MAX as u64) as f64 / f64::from(i32::MAX)
    }
}

pub fn fill(library: &Library, random: &Rc<Random>) -> Result<()> {
    let (seeded, random) = (random.clone(), random.clone());
    library.add("randomseed", move |args| {
        args.integer(1).map(|seed| seeded.seed(u64::from(seed as u32) << 16 | 0x330E))
    })?;
    library.add("random", move |args| {
        let fraction = random.fraction();
        let (low, high) = match args.len() {
            0 => return Ok(fraction),
            1 => (1, args.integer(1)? as i32),
            2 => (args.integer(1)? as i32, args.integer(2)? as i32),
            _ => return Err(args.fail("wrong number of arguments")),
        };
        if low > high {
            return Err(args.bad(args.len(), "interval is empty"));
        }
        Ok((fraction * f64::from(high.wrapping_sub(low).wrapping_add(1))).floor() + f64::from(low))
    })
}
