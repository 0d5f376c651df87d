//! Makes lines of one stream's bytes, however those were cut on their way.

use super::MAX_LINE_BYTES;

/// The length of the longest character in UTF-8.
const CHARACTER_BYTES: usize = 4;

#[derive(Default)]
pub(super) struct Splitter {
    unfinished: Vec<u8>,
}

impl Splitter {
    pub(super) fn push(&mut self, bytes: &[u8], mut give: impl FnMut(&str)) {
        let whole = memchr::memrchr(b'\n', bytes).map_or(0, |newline| newline + 1);
        if whole > 0 {
            let joined = [&std::mem::take(&mut self.unfinished), &bytes[..whole]].concat();
            // One conversion for all is far quicker than one for each short line.
            String::from_utf8_lossy(&joined).lines().for_each(|line| give_pieces(line, &mut give));
        }
        self.unfinished.extend_from_slice(&bytes[whole..]);
        // The bytes past the limit show whether the line ends there, and where the last character does.
        while self.unfinished.len() > MAX_LINE_BYTES + CHARACTER_BYTES {
            let continues = |at: &usize| self.unfinished[*at] & 0xc0 == 0x80;
            let cut = (MAX_LINE_BYTES - (CHARACTER_BYTES - 1)..=MAX_LINE_BYTES).rfind(|at| !continues(at));
            let rest = self.unfinished.split_off(cut.unwrap_or(MAX_LINE_BYTES));
            self.finish(&mut give);
            self.unfinished = rest;
        }
    }

    /// Returns the last line, which has no ending.
    pub(super) fn finish(&mut self, mut give: impl FnMut(&str)) {
        if !self.unfinished.is_empty() {
            give_pieces(&String::from_utf8_lossy(&std::mem::take(&mut self.unfinished)), &mut give);
        }
    }
}

fn give_pieces(mut line: &str, give: &mut impl FnMut(&str)) {
    while line.len() > MAX_LINE_BYTES {
        let piece;
        (piece, line) = line.split_at(line.floor_char_boundary(MAX_LINE_BYTES));
        give(piece);
    }
    give(line);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(bytes: &[u8], chunk: usize) -> Vec<String> {
        let (mut splitter, mut lines) = (Splitter::default(), Vec::new());
        bytes.chunks(chunk).for_each(|chunk| splitter.push(chunk, |line| lines.push(line.to_owned())));
        splitter.finish(|line| lines.push(line.to_owned()));
        lines
    }

    #[test]
    fn lines_do_not_depend_on_how_the_bytes_came() {
        let bytes = ["é\r\n\na\rb\n".as_bytes(), b"\xe2\x82\n\xff!\nlast\r"].concat();
        for chunk in 1..=bytes.len() {
            assert_eq!(split(&bytes, chunk), ["é", "", "a\rb", "\u{fffd}", "\u{fffd}!", "last\r"]);
        }
    }

    #[test]
    fn only_a_line_past_the_limit_is_cut_and_between_characters() {
        let longest = "x".repeat(MAX_LINE_BYTES);
        let wide = "a".to_owned() + &"€".repeat(MAX_LINE_BYTES);
        for chunk in [1000, 16 << 10, MAX_LINE_BYTES + 1, 10 * MAX_LINE_BYTES] {
            assert!(split(format!("{longest}\r\nnext\n").as_bytes(), chunk) == [&longest, "next"]);
            let pieces = split(format!("{wide}\n").as_bytes(), chunk);
            assert!(pieces.len() == 4 && pieces.concat() == wide);
            let replaced = split(&vec![0x80; 2 * MAX_LINE_BYTES], chunk);
            assert!(replaced.iter().chain(&pieces).all(|piece| piece.len() <= MAX_LINE_BYTES));
            assert_eq!(replaced.concat().chars().count(), 2 * MAX_LINE_BYTES);
        }
    }
}
