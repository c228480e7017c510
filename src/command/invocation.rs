//! A request, with the command that it names and the database that it runs in.

use super::{Serve, Spec, Transaction};
use crate::resp::{OwnedRequest, Request};

#[derive(Clone, Copy, Debug)]
pub struct Command<'a> {
    pub spec: &'static Spec,
    pub request: Request<'a>,
    pub db: u32,
}

impl<'a> Command<'a> {
    #[inline]
    pub fn arg(&self, index: usize) -> &'a [u8] {
        self.request.arg(index)
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &'a [u8]> + Clone + use<'a> {
        let request = self.request;
        self.spec.keys(request).map(move |index| request.arg(index))
    }

    pub fn is_exec(&self) -> bool {
        self.spec.serve == Serve::Transaction(Transaction::Exec)
    }

    pub fn to_owned(self) -> OwnedCommand {
        OwnedCommand { spec: self.spec, request: self.request.to_owned(), db: self.db }
    }
}

/// A command that outlives the buffer it came in.
#[derive(Clone, Debug)]
pub struct OwnedCommand {
    pub spec: &'static Spec,
    pub request: OwnedRequest,
    pub db: u32,
}

impl OwnedCommand {
    pub fn view(&self) -> Command<'_> {
        Command { spec: self.spec, request: self.request.view(), db: self.db }
    }
}
