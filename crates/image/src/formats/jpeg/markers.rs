//! Reads the tables and the one scan of a plain baseline JPEG. Anything else is `None`, and the library's to judge.

use super::huffman::Huffman;

const BASELINE: u8 = 0xc0;
const HUFFMAN_TABLES: u8 = 0xc4;
const QUANTISATION_TABLES: u8 = 0xdb;
const RESTART_INTERVAL: u8 = 0xdd;
const SCAN: u8 = 0xda;
const END: u8 = 0xd9;
const COMMENT: u8 = 0xfe;

pub(super) struct Component {
    /// Its blocks in one unit, across and down.
    pub blocks: (usize, usize),
    /// In zigzag order.
    pub quantisers: [u8; 64],
    pub dc: usize,
    pub ac: usize,
}

pub(super) struct Scan {
    pub components: Vec<Component>,
    pub tables: Vec<Huffman>,
    /// The coded bits, without markers and stuffing.
    pub data: Vec<u8>,
    /// Where each run of `units_a_run` units ends in `data`.
    pub run_ends: Vec<usize>,
    pub units_a_run: usize,
}

impl Scan {
    pub(super) fn read(bytes: &[u8]) -> Option<Self> {
        let mut rest = bytes.get(2..)?;
        let mut frame = None;
        let mut units_a_run = usize::MAX;
        let mut quantisers = [None; 4];
        let mut slots = [[None; 4]; 2];
        let mut tables = Vec::new();
        let header = loop {
            let ([0xff, marker, high, low], after) = rest.split_first_chunk()? else {
                return None;
            };
            let mut body;
            (body, rest) = after.split_at_checked(usize::from(u16::from_be_bytes([*high, *low])).checked_sub(2)?)?;
            match *marker {
                BASELINE if frame.is_none() => frame = Some(body.strip_prefix(&[8])?.get(5..)?.as_chunks::<3>().0),
                QUANTISATION_TABLES => {
                    for table in body.chunks(65) {
                        *quantisers.get_mut(usize::from(table[0]))? = Some(*table[1..].as_array::<64>()?);
                    }
                }
                HUFFMAN_TABLES => {
                    while let Some((&[id, ref counts @ ..], after)) = body.split_first_chunk::<17>() {
                        let symbols;
                        (symbols, body) =
                            after.split_at_checked(counts.iter().map(|count| usize::from(*count)).sum())?;
                        let slot = slots.get_mut(usize::from(id >> 4))?.get_mut(usize::from(id & 15))?;
                        slot.replace(tables.len()).is_none().then_some(())?;
                        tables.push(Huffman::new(counts, symbols, id >> 4 == 1)?);
                    }
                }
                RESTART_INTERVAL => {
                    units_a_run = usize::from(u16::from_be_bytes(*body.as_array()?))
                        .wrapping_sub(1)
                        .saturating_add(1)
                }
                SCAN => break body,
                0xe0..=0xef | COMMENT => {}
                _ => return None,
            }
        };
        let frame = frame?;
        let selectors = header.get(1..)?.strip_suffix(&[0, 63, 0])?.as_chunks::<2>().0;
        let component = |(&[id, sampling, table], &[selected, coding]): (&[u8; 3], &[u8; 2])| {
            let slot = |class: usize, id: u8| *slots[class].get(usize::from(id))?;
            // A lone component has one block in a unit, whatever it says.
            let blocks = if frame.len() == 1 {
                (1, 1)
            } else {
                (usize::from(sampling >> 4), usize::from(sampling & 15))
            };
            let quantisers = (*quantisers.get(usize::from(table))?).filter(|_| id == selected)?;
            Some(Component {
                blocks,
                quantisers,
                dc: slot(0, coding >> 4)?,
                ac: slot(1, coding & 15)?,
            })
        };
        let components = frame.iter().zip(selectors).map(component).collect::<Option<_>>()?;
        let (data, run_ends) = unstuff(rest).filter(|_| frame.len() == selectors.len())?;
        Some(Self {
            components,
            tables,
            data,
            run_ends,
            units_a_run,
        })
    }
}

/// `None` unless the scan is followed by the image's end, so a cut file is never taken for a whole one.
fn unstuff(mut coded: &[u8]) -> Option<(Vec<u8>, Vec<usize>)> {
    let mut data = Vec::with_capacity(coded.len() + 16);
    let mut run_ends = Vec::new();
    loop {
        let at = memchr::memchr(0xff, coded)?;
        let marker = *coded.get(at + 1)?;
        data.extend_from_slice(&coded[..at + usize::from(marker == 0)]);
        coded = &coded[at + 2..];
        match marker {
            0 => {}
            END => break,
            _ if marker == 0xd0 + (run_ends.len() % 8) as u8 => run_ends.push(data.len()),
            _ => return None,
        }
    }
    run_ends.push(data.len());
    // The reader loads whole words, a little ahead.
    data.extend([0; 16]);
    Some((data, run_ends))
}
