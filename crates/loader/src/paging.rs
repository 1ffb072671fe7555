//! Notices that batches come from the disk, as they do where tables exceed the memory, and then asks for all of a
//! batch's rows at once.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_buffer::ArrowNativeType;
use arrow_schema::DataType;
use shardfeed_table::{disk_activity, read_ahead};

use crate::block::{Span, View};

/// Asking costs a system call a row, so it stops after so many batches that were all in memory.
const QUIET_BATCHES: u32 = 8;
/// A copy that is done sooner has read no disk, and asking the kernel whether it did would slow it by a fifth.
const QUICK: Duration = Duration::from_micros(40);

#[derive(Default)]
pub(crate) struct Pager {
    batches_to_ask_for: AtomicU32,
    was_slow: AtomicBool,
}

impl Pager {
    /// Runs `copy`, which reads the spans. Those are of tokens if `is_packed`, and else of rows.
    pub(crate) fn around<T>(&self, spans: &[Span], is_packed: bool, copy: impl FnOnce() -> T) -> T {
        let left = self.batches_to_ask_for.load(Relaxed);
        let was_slow = self.was_slow.load(Relaxed);
        let before = (was_slow || left > 0).then(disk_activity);
        if left > 0 {
            for span in spans {
                for view in &span.block.views {
                    ask_for_view(view, span.start..span.start + span.len, is_packed);
                }
            }
        }
        let began = Instant::now();
        let made = copy();
        if (began.elapsed() > QUICK) != was_slow {
            self.was_slow.store(!was_slow, Relaxed);
        }
        if before.is_some_and(|before| disk_activity() > before) {
            self.batches_to_ask_for.store(QUIET_BATCHES, Relaxed);
        } else if left > 0 {
            self.batches_to_ask_for.store(left - 1, Relaxed);
        }
        made
    }
}

fn ask_for_view(view: &View, units: Range<usize>, is_packed: bool) {
    let rows_are_lists = !is_packed && matches!(view.array.data_type(), DataType::List(_));
    if view.stride == 0 || rows_are_lists {
        ask_for_rows(&view.array, units);
    } else {
        ask_for_bytes(&view.memory, units.start * view.stride..units.end * view.stride);
    }
}

fn ask_for_bytes(bytes: &[u8], part: Range<usize>) {
    bytes.get(part).into_iter().for_each(read_ahead);
}

/// The types that hold much a row: text, files, and lists of ids.
fn ask_for_rows(array: &dyn Array, rows: Range<usize>) {
    let items = |offsets: &[i32]| {
        let at = |row: usize| offsets.get(row).map_or(0, |offset| offset.as_usize());
        at(rows.start)..at(rows.end)
    };
    match array.data_type() {
        DataType::Utf8 => {
            let text = array.as_string::<i32>();
            ask_for_bytes(text.value_data(), items(text.value_offsets()));
        }
        DataType::Binary => {
            let files = array.as_binary::<i32>();
            ask_for_bytes(files.value_data(), items(files.value_offsets()));
        }
        DataType::List(_) => {
            let lists = array.as_list::<i32>();
            ask_for_rows(lists.values(), items(lists.value_offsets()));
        }
        DataType::Struct(_) => {
            for field in array.as_struct().columns() {
                ask_for_rows(field, rows.clone());
            }
        }
        other => {
            if let Some(width) = other.primitive_width() {
                let data = array.to_data();
                let byte_of = |row: usize| (data.offset() + row) * width;
                ask_for_bytes(&data.buffers()[0], byte_of(rows.start)..byte_of(rows.end));
            }
        }
    }
}
