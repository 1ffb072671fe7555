//! Ids, with a mark for each.

#[derive(Default)]
pub(in crate::stages) struct Marked {
    pub ids: Vec<u32>,
    pub marks: Vec<u8>,
}

impl Marked {
    pub(in crate::stages) fn new(ids: &[u32], mark: u8) -> Self {
        Self {
            ids: ids.to_vec(),
            marks: vec![mark; ids.len()],
        }
    }
}
