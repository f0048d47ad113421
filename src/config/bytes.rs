//! Turns the bytes of haproxy.cfg into text and back, without losing one.
//!
//! Old files have comments in Latin-1. Each byte that is not UTF-8 is held as a stand-in: one of
//! 128 characters from Unicode's last private plane.

/// A byte's stand-in is this code point plus the byte.
const BASE: u32 = 0x10_fe00;

fn stand_in(byte: u8) -> char {
    char::from_u32(BASE + u32::from(byte)).unwrap_or(char::REPLACEMENT_CHARACTER)
}

fn byte_behind(character: char) -> Option<u8> {
    let offset = u32::from(character).checked_sub(BASE)?;
    u8::try_from(offset).ok().filter(|byte| !byte.is_ascii())
}

/// Whether this character stands for a byte that is not UTF-8.
fn is_stand_in(character: char) -> bool {
    byte_behind(character).is_some()
}

/// The text that [`encode`] turns into these very bytes.
pub fn decode(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        let valid = chunk.valid();
        if valid.is_ascii() {
            text += valid;
        } else {
            for character in valid.chars() {
                // A file that uses such a character itself must get its four bytes back.
                if is_stand_in(character) {
                    text.extend(character.to_string().bytes().map(stand_in));
                } else {
                    text.push(character);
                }
            }
        }
        text.extend(chunk.invalid().iter().copied().map(stand_in));
    }
    text
}

/// The bytes of a text, with each stand-in replaced by its byte.
pub fn encode(text: &str) -> Vec<u8> {
    if text.is_ascii() {
        return text.into();
    }
    let mut bytes = Vec::with_capacity(text.len());
    for character in text.chars() {
        match byte_behind(character) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(character.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    bytes
}

/// The text as people are shown it, with U+FFFD for each stand-in.
pub fn readable(text: &str) -> String {
    text.replace(is_stand_in, "\u{fffd}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_come_back_and_utf8_reads_as_itself() {
        let own_stand_in = stand_in(0xe9).to_string();
        for bytes in [b"caf\xe9 \xff\x80 \xe6\x97", own_stand_in.as_bytes(), b""] {
            assert_eq!(encode(&decode(bytes)), bytes);
        }
        assert_eq!(
            decode("café 日本 \u{fffd}".as_bytes()),
            "café 日本 \u{fffd}"
        );
        assert_eq!(readable(&decode(b"caf\xe9")), "caf\u{fffd}");
    }
}
