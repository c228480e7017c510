//! The bytes of the keys that a table's places hold.

/// An equal share of one allocation for each place. It grows with the keys, so that short ones lie close together.
#[derive(Default)]
pub struct Names<const PLACES: usize>(Box<[u8]>);

impl<const PLACES: usize> Names<PLACES> {
    /// What is kept of the name at `place`, whose whole length is `len`.
    #[inline]
    pub fn get(&self, place: usize, len: usize) -> &[u8] {
        &self.0[place * self.share()..][..len.min(self.share())]
    }

    /// Keeps up to `longest` bytes of `name`. Every call gives the same `longest`.
    #[inline]
    pub fn set(&mut self, place: usize, name: &[u8], longest: usize) {
        let kept = name.len().min(longest);
        if self.share() < kept {
            self.widen(kept.next_multiple_of(16).min(longest));
        }
        let start = place * self.share();
        self.0[start..][..kept].copy_from_slice(&name[..kept]);
    }

    #[inline]
    fn share(&self) -> usize {
        self.0.len() / PLACES
    }

    #[cold]
    fn widen(&mut self, share: usize) {
        let mut wider = vec![0; PLACES * share];
        for (place, name) in wider.chunks_exact_mut(share).enumerate() {
            name[..self.share()].copy_from_slice(self.get(place, share));
        }
        self.0 = wider.into();
    }
}
