//! Reads the few fields of an X.509 certificate that webpki keeps to itself (RFC 5280, section 4.1).

const INTEGER: u8 = 0x02;
const BIT_STRING: u8 = 0x03;
const OBJECT_ID: u8 = 0x06;
const UTC_TIME: u8 = 0x17;
const GENERALIZED_TIME: u8 = 0x18;
const SEQUENCE: u8 = 0x30;
const SET: u8 = 0x31;
const VERSION: u8 = 0xa0;
const EXTENSIONS: u8 = 0xa3;

const COMMON_NAME: &[u8] = &[0x55, 0x04, 0x03];
pub(super) const ALTERNATIVE_NAMES: &[u8] = &[0x55, 0x1d, 0x11];
pub(super) const NAME_CONSTRAINTS: &[u8] = &[0x55, 0x1d, 0x1e];

/// A certificate of any version. Its fields are DER.
pub(super) struct Certificate<'a> {
    /// Whether it is of version 1, which has no extensions.
    pub is_version_1: bool,
    /// All that the issuer has signed.
    pub signed_part: &'a [u8],
    pub signature_algorithm: &'a [u8],
    pub signature: &'a [u8],
    pub issuer: &'a [u8],
    pub subject: &'a [u8],
    /// The whole `SubjectPublicKeyInfo`.
    pub public_key: &'a [u8],
    /// The first and the last second in which it is valid, since the epoch.
    pub validity: std::ops::RangeInclusive<i64>,
    extension_ids: Vec<&'a [u8]>,
}

impl<'a> Certificate<'a> {
    /// `None` if `der` is malformed.
    pub fn parse(der: &'a [u8]) -> Option<Self> {
        let mut outer = Reader(Reader(der).content(SEQUENCE)?);
        let signed_part = outer.next()?;
        let signature_algorithm = outer.content(SEQUENCE)?;
        // The first byte of a bit string counts its unused bits.
        let signature = outer.content(BIT_STRING)?.strip_prefix(&[0])?;

        let mut fields = Reader(signed_part.content);
        let is_version_1 = fields.0.first() != Some(&VERSION);
        if !is_version_1 {
            fields.content(VERSION)?;
        }
        let _serial_number = fields.content(INTEGER)?;
        let _algorithm = fields.content(SEQUENCE)?;
        let issuer = fields.content(SEQUENCE)?;
        let mut times = Reader(fields.content(SEQUENCE)?);
        let validity = seconds(times.next()?)?..=seconds(times.next()?)?;
        let subject = fields.content(SEQUENCE)?;
        let public_key = fields.next()?.whole;

        let mut extension_ids = Vec::new();
        while !fields.0.is_empty() {
            let field = fields.next()?;
            if field.tag == EXTENSIONS {
                let mut extensions = Reader(Reader(field.content).content(SEQUENCE)?);
                while !extensions.0.is_empty() {
                    extension_ids.push(Reader(extensions.content(SEQUENCE)?).content(OBJECT_ID)?);
                }
            }
        }
        if is_version_1 && !extension_ids.is_empty() {
            return None;
        }
        Some(Self {
            is_version_1,
            signed_part: signed_part.whole,
            signature_algorithm,
            signature,
            issuer,
            subject,
            public_key,
            validity,
            extension_ids,
        })
    }

    pub fn has_extension(&self, id: &[u8]) -> bool {
        self.extension_ids.contains(&id)
    }

    /// The subject's first common name.
    pub fn common_name(&self) -> Option<&'a str> {
        let mut names = Reader(self.subject);
        loop {
            let mut attribute = Reader(Reader(names.content(SET)?).content(SEQUENCE)?);
            if attribute.content(OBJECT_ID)? == COMMON_NAME {
                return str::from_utf8(attribute.next()?.content).ok();
            }
        }
    }
}

struct Element<'a> {
    tag: u8,
    content: &'a [u8],
    /// The content with its tag and length.
    whole: &'a [u8],
}

/// The DER elements that are yet to be read.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn next(&mut self) -> Option<Element<'a>> {
        let (start, length) = match *self.0 {
            [_, length @ ..=0x7f, ..] => (2, usize::from(length)),
            [_, 0x81, length, ..] => (3, usize::from(length)),
            [_, 0x82, high, low, ..] => (4, usize::from(u16::from_be_bytes([high, low]))),
            _ => return None,
        };
        let (whole, rest) = self.0.split_at_checked(start + length)?;
        self.0 = rest;
        Some(Element { tag: whole[0], content: &whole[start..], whole })
    }

    /// The content of the next element, which must have `tag`.
    fn content(&mut self, tag: u8) -> Option<&'a [u8]> {
        let element = self.next()?;
        if element.tag == tag { Some(element.content) } else { None }
    }
}

/// A time such as `261226093000Z`, in seconds since the epoch.
fn seconds(time: Element<'_>) -> Option<i64> {
    let text = str::from_utf8(time.content).ok()?;
    let century = match time.tag {
        UTC_TIME if text < "50" => "20",
        UTC_TIME => "19",
        GENERALIZED_TIME => "",
        _ => return None,
    };
    let text = format!("{century}{text}");
    if text.len() != 15 || !text.is_ascii() {
        return None;
    }
    if text.as_str() < "1970" {
        return Some(-1);
    }
    let date = format!("{}-{}-{}", &text[..4], &text[4..6], &text[6..8]);
    let time = humantime::parse_rfc3339(&format!("{date}T{}:{}:{}", &text[8..10], &text[10..12], &text[12..])).ok()?;
    time.duration_since(std::time::UNIX_EPOCH).ok()?.as_secs().try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_time_are_read() {
        let read = |tag, text: &str| seconds(Element { tag, content: text.as_bytes(), whole: &[] });
        assert_eq!(read(UTC_TIME, "700101000001Z"), Some(1));
        assert_eq!(read(UTC_TIME, "491231235959Z"), Some(2_524_607_999));
        assert_eq!(read(GENERALIZED_TIME, "20500101000000Z"), Some(2_524_608_000));
        assert_eq!(read(UTC_TIME, "500101000000Z"), Some(-1));
        assert_eq!(read(UTC_TIME, "701301000000Z"), None);
        assert_eq!(read(UTC_TIME, "7001010000é"), None);
    }
}
