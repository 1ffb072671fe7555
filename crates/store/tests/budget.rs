//! Several processes keep one cache under its limit, each with its own count of the files.

use std::io::Write;

use shardfeed_error::{Cancel, IoContext, Result};
use shardfeed_manifest::Digest;
use shardfeed_store::{Ask, Budget, EntryKind, Eviction, RECORD_BYTES, Store};

const FILE_BYTES: u64 = 64 << 10;
const LIMIT: u64 = 100 * FILE_BYTES;

#[test]
fn a_file_that_another_has_evicted_frees_no_room_twice() -> Result<()> {
    let folder = tempfile::tempdir().doing("create", "a folder".as_ref())?;
    let store = Store::open(folder.path())?;
    let budgets = [(); 4].map(|()| Budget::new(store.clone(), LIMIT));
    let ask = Ask {
        bytes: FILE_BYTES + RECORD_BYTES,
        headroom: 0,
        eviction: Eviction::Allowed,
    };
    for (number, budget) in (0..300u32).zip(budgets.iter().cycle()) {
        let reservation = budget.reserve(ask, &Cancel::default())?;
        assert!(reservation.is_ok());
        let temp = store.temp("blob")?;
        temp.file()
            .write_all(&[0; FILE_BYTES as usize])
            .doing("write", temp.path())?;
        store.publish(&temp, EntryKind::Blobs, Digest::of(&number.to_le_bytes()))?;
        assert!(store.used() <= LIMIT, "after file {number}");
    }
    Ok(())
}
