//! Paging. An operation's tokens lead only forward, so a page's address holds those that led to it.

use maud::{Markup, html};

use crate::visit::Visit;

pub(crate) const ROWS: i32 = 50;
/// "Previous" reaches back this many pages.
const MAX_TRAIL: usize = 10;

pub(crate) fn token(visit: &Visit) -> Option<String> {
    visit.query.given("after")?.rsplit('.').next().map(str::to_owned)
}

pub(crate) fn pager(visit: &Visit, next: Option<&str>) -> Markup {
    let trail: Vec<_> = visit.query.text("after").split('.').filter(|token| !token.is_empty()).collect();
    let number = visit.query.text("page").parse::<u32>().unwrap_or(1).max(1);
    let url = |trail: &[&str], number: u32| {
        let kept = trail[trail.len().saturating_sub(MAX_TRAIL)..].join(".");
        visit.url_with(&[
            ("after", &kept),
            ("page", &if number > 1 { number.to_string() } else { String::new() }),
        ])
    };
    let earlier = trail.split_last().map(|(_, rest)| rest).filter(|rest| !rest.is_empty() || number == 2);
    html! {
        @if next.is_some() || !trail.is_empty() {
            nav.pager id="pager" aria-label="Pages" {
                span.muted { "Page " (number) }
                @if !trail.is_empty() { a.button id="first" href=(url(&[], 1)) { "First" } }
                @if let Some(earlier) = earlier {
                    a.button id="previous" rel="prev" href=(url(earlier, number - 1)) { "Previous" }
                }
                @if let Some(next) = next {
                    @let later = [&trail[..], &[next]].concat();
                    a.button id="next" rel="next" href=(url(&later, number.saturating_add(1))) { "Next" }
                }
            }
        }
    }
}
