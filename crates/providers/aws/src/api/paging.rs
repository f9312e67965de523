//! Reads a list that comes in pages.

use trimtab_core::cloud::{CloudError, ErrorKind};

pub(super) struct Page<T> {
    pub(super) items: Vec<T>,
    pub(super) next: Option<String>,
}

impl<T> Page<T> {
    /// A reply that lacks its list is a failed read, and not an empty one.
    pub(super) fn new(items: Option<Vec<T>>, next: Option<String>) -> Result<Self, CloudError> {
        let items = items
            .ok_or_else(|| CloudError::new(ErrorKind::Uncertain, "AWS's reply lacks its list"))?;
        Ok(Self { items, next })
    }
}

/// `page` reads the page at a marker, or the first one.
pub(super) async fn all_pages<T, F>(
    page: impl Fn(Option<String>) -> F,
) -> Result<Vec<T>, CloudError>
where
    F: Future<Output = Result<Page<T>, CloudError>>,
{
    let mut all = Vec::new();
    let mut marker = None;
    loop {
        let Page { items, next } = page(marker).await?;
        all.extend(items);
        marker = next.filter(|next| !next.is_empty());
        if marker.is_none() {
            return Ok(all);
        }
    }
}
