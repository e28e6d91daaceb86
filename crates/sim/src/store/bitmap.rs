/// A set of positions in one table.
#[derive(Clone)]
pub struct Bitmap {
    words: Vec<u64>,
    len: usize,
}

impl Bitmap {
    pub fn new_empty(len: usize) -> Self {
        Self { words: vec![0; len.div_ceil(64)], len }
    }

    pub fn new_full(len: usize) -> Self {
        Self::new_empty(len).into_complement()
    }

    pub fn insert_all(&mut self, positions: &[u32]) {
        let words = self.words.as_mut_slice();
        for &position in positions {
            words[position as usize / 64] |= 1 << (position % 64);
        }
    }

    pub fn into_complement(mut self) -> Self {
        self.words.iter_mut().for_each(|word| *word = !*word);
        if let (Some(last), used @ 1..) = (self.words.last_mut(), self.len % 64) {
            *last &= (1 << used) - 1;
        }
        self
    }

    pub fn intersect_with(&mut self, other: &Bitmap) {
        self.words.iter_mut().zip(&other.words).for_each(|(word, other)| *word &= other);
    }

    pub fn union_with(&mut self, other: &Bitmap) {
        self.words.iter_mut().zip(&other.words).for_each(|(word, other)| *word |= other);
    }

    pub fn is_empty(&self) -> bool {
        self.words.iter().all(|word| *word == 0)
    }

    /// Visits the positions in ascending order.
    pub fn for_each(&self, mut visit: impl FnMut(usize)) {
        for (word_index, mut word) in self.words.iter().copied().enumerate() {
            while word != 0 {
                visit(word_index * 64 + word.trailing_zeros() as usize);
                word &= word - 1;
            }
        }
    }
}
