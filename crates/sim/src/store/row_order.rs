//! The default order of a table.

/// The default order of a table: maps each position to a row index.
#[derive(Clone, Copy)]
pub struct RowOrder {
    pub count: usize,
    /// 0 keeps the creation order.
    stride: u64,
}

impl RowOrder {
    pub fn new_sequential(count: usize) -> Self {
        Self { count, stride: 0 }
    }

    /// CDF orders by an internal id. The permutation exposes a client that relies on any other order.
    pub fn new_permuted(count: usize) -> Self {
        let mut stride = (count as f64 * 0.382) as u64 + 1;
        while greatest_common_divisor(stride, count.max(1) as u64) != 1 {
            stride += 1;
        }
        Self { count, stride }
    }

    #[inline(always)]
    pub fn get_row_index(&self, position: usize) -> usize {
        match self.stride {
            0 => position,
            stride => self.count - 1 - (position as u64 * stride % self.count as u64) as usize,
        }
    }
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
