//! Lua 5.1's grammar, and its rules of scope.

use std::collections::HashMap;
use std::mem;

use super::lexer::{Lexer, Token};
use super::{Chunk, Constant, Flow, Function, FunctionId, Slot, Unreadable, Values};

/// Reading takes a worker's time, so a longer source is not read.
const MAX_LENGTH: usize = 1 << 20;
/// Lua's own limit is 200.
const MAX_DEPTH: usize = 100;
const UNARY_PRIORITY: u8 = 8;

type Result<T = ()> = std::result::Result<T, Unreadable>;

pub fn parse(source: &[u8]) -> Result<Chunk<'_>> {
    if source.len() > MAX_LENGTH {
        return Err(Unreadable);
    }
    let mut lexer = Lexer::new(source);
    let mut parser = Parser {
        token: lexer.token()?,
        lexer,
        consumed: 0,
        chunk: Chunk::default(),
        function: 0,
        visible: HashMap::new(),
        declared: Vec::new(),
        depth: 0,
    };
    parser.open_function();
    parser.block()?;
    if parser.token == Token::End { Ok(parser.chunk) } else { Err(Unreadable) }
}

struct Parser<'a> {
    lexer: Lexer<'a>,
    token: Token<'a>,
    /// Where the token before `token` ended.
    consumed: usize,
    chunk: Chunk<'a>,
    function: FunctionId,
    /// The variables in scope by name, the innermost last.
    visible: HashMap<&'a [u8], Vec<(Slot, FunctionId)>>,
    declared: Vec<&'a [u8]>,
    depth: usize,
}

/// An expression whose use is not known yet.
enum Expression<'a> {
    Value(Slot),
    Name(&'a [u8]),
    Field { table: Slot, key: Slot },
    Results(Slot),
}

/// Statements.
impl<'a> Parser<'a> {
    fn block(&mut self) -> Result {
        self.scoped(Self::statements)
    }

    fn statements(&mut self) -> Result {
        while !self.at_block_end() {
            self.nested(Self::statement)?;
            self.accept(";")?;
        }
        Ok(())
    }

    fn at_block_end(&self) -> bool {
        matches!(self.token, Token::End | Token::Symbol("else" | "elseif" | "end" | "until"))
    }

    fn statement(&mut self) -> Result {
        let (Token::Symbol(keyword), false) = (self.token.clone(), self.token == Token::Symbol("(")) else {
            return self.call_or_assignment();
        };
        self.advance()?;
        match keyword {
            "if" => self.conditional(),
            "while" => self.value().and_then(|_| self.loop_body()),
            "do" => self.block().and_then(|()| self.expect("end")),
            "for" => self.scoped(Self::for_loop),
            // The condition sees the body's variables.
            "repeat" => self.scoped(|parser| {
                parser.statements()?;
                parser.expect("until")?;
                parser.value().map(drop)
            }),
            "function" => self.function_statement(),
            "local" => self.local(),
            "return" => self.return_statement(),
            "break" => Ok(()),
            _ => Err(Unreadable),
        }
    }

    fn conditional(&mut self) -> Result {
        loop {
            self.value()?;
            self.expect("then")?;
            self.block()?;
            if !self.accept("elseif")? {
                break;
            }
        }
        if self.accept("else")? {
            self.block()?;
        }
        self.expect("end")
    }

    fn for_loop(&mut self) -> Result {
        let names = self.separated(Self::name)?;
        if !self.accept("=")? {
            self.expect("in")?;
        }
        let (values, element) = (self.values()?, self.slot());
        let over_results = values.rest.filter(|_| values.fixed.is_empty());
        match over_results {
            Some(results) => self.emit(Flow::Iterate { to: element, results }),
            None => self.escape_from(&values, 0),
        }
        for (index, name) in names.into_iter().enumerate() {
            let slot = if index == 1 && over_results.is_some() { element } else { self.constant(Constant::Unknown) };
            self.declare(name, slot);
        }
        self.loop_body()
    }

    fn loop_body(&mut self) -> Result {
        self.expect("do")?;
        self.block()?;
        self.expect("end")
    }

    fn function_statement(&mut self) -> Result {
        let (mut target, mut is_method) = (Expression::Name(self.name()?), false);
        while let Token::Symbol(separator @ ("." | ":")) = self.token {
            is_method = separator == ":";
            target = self.field(target)?;
        }
        let function = self.function_body(is_method)?;
        self.assign(target, function)
    }

    fn local(&mut self) -> Result {
        if self.accept("function")? {
            let (name, to) = (self.name()?, self.slot());
            self.declare(name, to);
            return self.function_body(false).map(|from| self.emit(Flow::Copy { to, from }));
        }
        let names = self.separated(Self::name)?;
        let values = if self.accept("=")? { self.values()? } else { Values::default() };
        for (index, name) in names.into_iter().enumerate() {
            let (from, to) = (self.nth(&values, index), self.slot());
            self.emit(Flow::Copy { to, from });
            self.declare(name, to);
        }
        Ok(())
    }

    fn return_statement(&mut self) -> Result {
        if self.at_block_end() || self.token == Token::Symbol(";") {
            return Ok(());
        }
        let (start, values) = (self.consumed, self.values()?);
        if let Some((_, Flow::Call { to, tail, .. })) = self.chunk.flows.last_mut()
            && values.fixed.is_empty()
            && values.rest == Some(*to)
        {
            *tail = Some(start..self.consumed);
        }
        let from = self.nth(&values, 0);
        self.emit(Flow::Copy { to: self.chunk.functions[self.function].result, from });
        self.escape_from(&values, 1);
        Ok(())
    }

    fn call_or_assignment(&mut self) -> Result {
        let targets = self.separated(Self::suffixed)?;
        if let [Expression::Results(_)] = targets[..] {
            if let Some((_, Flow::Call { is_statement, .. })) = self.chunk.flows.last_mut() {
                *is_statement = true;
            }
            return Ok(());
        }
        self.expect("=")?;
        let values = self.values()?;
        targets.into_iter().enumerate().try_for_each(|(index, target)| {
            let value = self.nth(&values, index);
            self.assign(target, value)
        })
    }

    fn assign(&mut self, target: Expression<'a>, from: Slot) -> Result {
        match target {
            Expression::Name(name) => self.emit(match self.variable(name) {
                Some((to, owner)) if owner == self.function => Flow::Copy { to, from },
                Some((to, _)) => Flow::SetUpvalue { to, from },
                None => Flow::SetGlobal,
            }),
            Expression::Field { table, key } => self.escape([table, key, from]),
            Expression::Value(_) | Expression::Results(_) => return Err(Unreadable),
        }
        Ok(())
    }
}

/// Expressions.
impl<'a> Parser<'a> {
    fn values(&mut self) -> Result<Values> {
        let mut values = Values::default();
        loop {
            match (self.expression(0)?, self.accept(",")?) {
                (Expression::Results(rest), false) => return Ok(Values { rest: Some(rest), ..values }),
                (expression, more) => {
                    values.fixed.push(self.evaluate(expression));
                    if !more {
                        return Ok(values);
                    }
                }
            }
        }
    }

    fn value(&mut self) -> Result<Slot> {
        self.operand(0)
    }

    fn operand(&mut self, priority: u8) -> Result<Slot> {
        self.expression(priority).map(|expression| self.evaluate(expression))
    }

    /// An expression whose operators all bind more tightly than `priority`.
    fn expression(&mut self, priority: u8) -> Result<Expression<'a>> {
        self.nested(|parser| {
            let mut expression = parser.unary()?;
            while let Token::Symbol(operator) = parser.token
                && let Some((_, right_priority)) = priorities(operator).filter(|&(left, _)| left > priority)
            {
                parser.advance()?;
                let (left, right) = (parser.evaluate(expression), parser.operand(right_priority)?);
                expression = Expression::Value(parser.binary(operator, left, right));
            }
            Ok(expression)
        })
    }

    fn binary(&mut self, operator: &str, left: Slot, right: Slot) -> Slot {
        match operator {
            ".." => self.compute(|to| Flow::Concat { to, left, right }),
            "and" | "or" => {
                // The left side of `and` is its result only if it is nil or false.
                let left = if operator == "or" { left } else { self.constant(Constant::Nothing) };
                let to = self.compute(|to| Flow::Copy { to, from: left });
                self.emit(Flow::Copy { to, from: right });
                to
            }
            // A comparison has a metamethod only if both sides have it, and then they have escaped already.
            "==" | "~=" | "<" | "<=" | ">" | ">=" => self.constant(Constant::Nothing),
            _ => {
                self.escape([left, right]);
                self.constant(Constant::Unknown)
            }
        }
    }

    fn unary(&mut self) -> Result<Expression<'a>> {
        if matches!(self.token, Token::Name(_) | Token::Symbol("(")) {
            return self.suffixed();
        }
        let constant = match self.advance()? {
            Token::Symbol("not") => self.operand(UNARY_PRIORITY).map(|_| Constant::Nothing)?,
            Token::Symbol("-" | "#") => self.operand(UNARY_PRIORITY).map(|_| Constant::Unknown)?,
            Token::Symbol("nil" | "true" | "false") => Constant::Nothing,
            Token::Symbol("...") => return Ok(Expression::Results(self.constant(Constant::Unknown))),
            Token::Symbol("{") => return self.table().map(Expression::Value),
            Token::Symbol("function") => return self.function_body(false).map(Expression::Value),
            Token::Number(digits) => {
                let integer = str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok());
                integer.map_or(Constant::Unknown, Constant::Integer)
            }
            Token::Text(text) => Constant::Text(text),
            _ => return Err(Unreadable),
        };
        Ok(Expression::Value(self.constant(constant)))
    }

    fn suffixed(&mut self) -> Result<Expression<'a>> {
        let mut expression = match self.advance()? {
            Token::Name(name) => Expression::Name(name),
            Token::Symbol("(") => Expression::Value(self.value_before(")")?),
            _ => return Err(Unreadable),
        };
        loop {
            expression = match self.token {
                Token::Symbol(".") => self.field(expression)?,
                Token::Symbol("[") => {
                    self.advance()?;
                    Expression::Field { table: self.evaluate(expression), key: self.value_before("]")? }
                }
                Token::Symbol(":") => {
                    let object = self.evaluate(expression);
                    let method = self.field(Expression::Value(object))?;
                    self.call(method, Some(object))?
                }
                Token::Symbol("(" | "{") | Token::Text(_) => self.call(expression, None)?,
                _ => return Ok(expression),
            };
        }
    }

    fn value_before(&mut self, closer: &str) -> Result<Slot> {
        let value = self.value()?;
        self.expect(closer).map(|()| value)
    }

    /// Reads a separator and the name after it.
    fn field(&mut self, table: Expression<'a>) -> Result<Expression<'a>> {
        self.advance()?;
        let name = self.name()?;
        Ok(Expression::Field { table: self.evaluate(table), key: self.constant(Constant::Text(name.into())) })
    }

    fn call(&mut self, callee: Expression<'a>, object: Option<Slot>) -> Result<Expression<'a>> {
        let (callee, mut arguments) = (self.evaluate(callee), Values::default());
        match self.advance()? {
            Token::Symbol("(") if self.accept(")")? => {}
            Token::Symbol("(") => {
                arguments = self.values()?;
                self.expect(")")?;
            }
            Token::Symbol("{") => arguments.fixed.push(self.table()?),
            Token::Text(text) => arguments.fixed.push(self.constant(Constant::Text(text))),
            _ => return Err(Unreadable),
        }
        arguments.fixed.splice(..0, object);
        Ok(Expression::Results(self.compute(|to| Flow::Call {
            to,
            callee,
            arguments,
            tail: None,
            is_statement: false,
        })))
    }

    /// What follows `{`.
    fn table(&mut self) -> Result<Slot> {
        let mut fields = Vec::new();
        while !self.accept("}")? {
            if matches!(self.token, Token::Name(_)) && self.lexer.sees_assignment() {
                let name = self.name()?;
                self.expect("=")?;
                fields.push((name, self.value()?));
            } else {
                if self.accept("[")? {
                    let key = self.value_before("]")?;
                    self.escape([key]);
                    self.expect("=")?;
                }
                let value = self.value()?;
                self.escape([value]);
            }
            if !self.accept(",")? && !self.accept(";")? && self.token != Token::Symbol("}") {
                return Err(Unreadable);
            }
        }
        Ok(self.compute(|to| Flow::Table { to, fields }))
    }

    fn function_body(&mut self, is_method: bool) -> Result<Slot> {
        let outer = self.open_function();
        self.scoped(|parser| {
            if is_method {
                parser.parameter(b"self");
            }
            parser.expect("(")?;
            while !parser.accept(")")? {
                match parser.advance()? {
                    Token::Name(name) => parser.parameter(name),
                    // Lua 5.1 gives such a function a hidden variable.
                    Token::Symbol("...") => {
                        let slot = parser.constant(Constant::Unknown);
                        parser.declare(b"arg", slot);
                    }
                    _ => return Err(Unreadable),
                }
                parser.accept(",")?;
            }
            parser.statements()?;
            parser.expect("end")
        })?;
        let function = mem::replace(&mut self.function, outer);
        Ok(self.constant(Constant::Function(function)))
    }
}

/// Slots and scopes.
impl<'a> Parser<'a> {
    /// Returns the function that was being read.
    fn open_function(&mut self) -> FunctionId {
        let result = self.constant(Constant::Nothing);
        self.chunk.functions.push(Function { parameters: Vec::new(), result });
        mem::replace(&mut self.function, self.chunk.functions.len() - 1)
    }

    fn parameter(&mut self, name: &'a [u8]) {
        let slot = self.slot();
        self.chunk.functions[self.function].parameters.push(slot);
        self.declare(name, slot);
    }

    fn declare(&mut self, name: &'a [u8], slot: Slot) {
        self.visible.entry(name).or_default().push((slot, self.function));
        self.declared.push(name);
    }

    fn variable(&self, name: &[u8]) -> Option<(Slot, FunctionId)> {
        self.visible.get(name)?.last().copied()
    }

    fn scoped(&mut self, read: impl FnOnce(&mut Self) -> Result) -> Result {
        let outer = self.declared.len();
        read(self)?;
        for name in self.declared.drain(outer..) {
            self.visible.get_mut(name).and_then(Vec::pop);
        }
        Ok(())
    }

    fn evaluate(&mut self, expression: Expression<'a>) -> Slot {
        match expression {
            Expression::Value(slot) => slot,
            Expression::Name(name) => match self.variable(name) {
                Some((slot, _)) => slot,
                None => self.compute(|to| Flow::Global(to, name)),
            },
            Expression::Field { table, key } => self.compute(|to| Flow::Index { to, table, key }),
            Expression::Results(results) => self.compute(|to| Flow::Pick { to, results, index: 0 }),
        }
    }

    fn nth(&mut self, values: &Values, index: usize) -> Slot {
        match (values.fixed.get(index), values.rest) {
            (Some(&slot), _) => slot,
            (None, Some(results)) => self.compute(|to| Flow::Pick { to, results, index: index - values.fixed.len() }),
            (None, None) => self.constant(Constant::Nothing),
        }
    }

    fn escape_from(&mut self, values: &Values, first: usize) {
        self.escape(values.fixed.iter().copied().chain(values.rest).skip(first));
    }

    fn escape(&mut self, slots: impl IntoIterator<Item = Slot>) {
        slots.into_iter().for_each(|slot| self.emit(Flow::Escape(slot)));
    }

    fn constant(&mut self, constant: Constant<'a>) -> Slot {
        self.compute(|to| Flow::Constant(to, constant))
    }

    fn compute(&mut self, flow: impl FnOnce(Slot) -> Flow<'a>) -> Slot {
        let to = self.slot();
        self.emit(flow(to));
        to
    }

    fn slot(&mut self) -> Slot {
        self.chunk.slots += 1;
        self.chunk.slots - 1
    }

    fn emit(&mut self, flow: Flow<'a>) {
        self.chunk.flows.push((self.function, flow));
    }
}

/// Tokens.
impl<'a> Parser<'a> {
    fn advance(&mut self) -> Result<Token<'a>> {
        self.consumed = self.lexer.at;
        Ok(mem::replace(&mut self.token, self.lexer.token()?))
    }

    fn accept(&mut self, symbol: &str) -> Result<bool> {
        if self.token == Token::Symbol(symbol) { self.advance().map(|_| true) } else { Ok(false) }
    }

    fn expect(&mut self, symbol: &str) -> Result {
        self.accept(symbol)?.then_some(()).ok_or(Unreadable)
    }

    fn name(&mut self) -> Result<&'a [u8]> {
        if let Token::Name(name) = self.advance()? { Ok(name) } else { Err(Unreadable) }
    }

    fn separated<T>(&mut self, read: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![read(self)?];
        while self.accept(",")? {
            items.push(read(self)?);
        }
        Ok(items)
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH {
            return Err(Unreadable);
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }
}

/// How tightly a binary operator binds its left and its right side.
fn priorities(operator: &str) -> Option<(u8, u8)> {
    Some(match operator {
        "or" => (1, 1),
        "and" => (2, 2),
        "==" | "~=" | "<" | "<=" | ">" | ">=" => (3, 3),
        ".." => (5, 4),
        "+" | "-" => (6, 6),
        "*" | "/" | "%" => (7, 7),
        "^" => (10, 9),
        _ => return None,
    })
}
