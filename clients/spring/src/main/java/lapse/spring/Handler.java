package lapse.spring;

import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.lang.reflect.Type;
import java.util.Arrays;
import java.util.List;
import java.util.TreeMap;
import org.springframework.aop.framework.autoproxy.AutoProxyUtils;
import org.springframework.aop.scope.ScopedProxyUtils;
import org.springframework.aop.support.AopUtils;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.beans.factory.annotation.BeanFactoryAnnotationUtils;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.core.GenericTypeResolver;
import org.springframework.core.MethodIntrospector;
import org.springframework.core.MethodIntrospector.MetadataLookup;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.scheduling.annotation.Async;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.annotation.AnnotationTransactionAttributeSource;
import org.springframework.transaction.interceptor.TransactionAttribute;
import org.springframework.transaction.support.TransactionTemplate;
import org.springframework.util.ReflectionUtils;
import org.springframework.util.StringUtils;

/** A method with {@link LapseAction}. One that could not keep the promise stops the start-up. */
final class Handler {
  final String action;
  final int perTransaction;
  final TransactionTemplate transaction; // null if it runs without one

  private final Object bean;
  private final Method method;
  private final Type[] parameters;
  private final Json json;

  static List<Handler> findAll(ConfigurableListableBeanFactory beans, Json json) {
    var found = new TreeMap<String, Handler>();
    MetadataLookup<LapseAction> lookup =
        method -> AnnotatedElementUtils.findMergedAnnotation(method, LapseAction.class);
    for (String name : beans.getBeanNamesForType(Object.class)) {
      Class<?> type = AutoProxyUtils.determineTargetClass(beans, name);
      if (type == null || ScopedProxyUtils.isScopedTarget(name) || isSprings(type)) {
        continue;
      }
      MethodIntrospector.selectMethods(type, lookup).forEach((method, options) -> {
        var handler = new Handler(beans, beans.getBean(name), type, method, options, json);
        Handler other = found.put(handler.action, handler);
        if (other != null) {
          throw handler.refusal("has the same name as " + other.method + ". Keep one.");
        }
      });
    }
    return List.copyOf(found.values());
  }

  /** Most beans are Spring's own, and searching them would only slow the start-up. */
  private static boolean isSprings(Class<?> type) {
    return type.getName().startsWith("org.springframework.");
  }

  private Handler(
      BeanFactory beans, Object bean, Class<?> type, Method declared, LapseAction options,
      Json json) {
    this.bean = bean;
    this.json = json;
    action = options.value();
    perTransaction = options.perTransaction();
    method = AopUtils.selectInvocableMethod(declared, bean.getClass());
    ReflectionUtils.makeAccessible(method);
    parameters =
        Arrays.stream(declared.getGenericParameterTypes())
            .map(parameter -> GenericTypeResolver.resolveType(parameter, type))
            .toArray(Type[]::new);

    if (declared.getReturnType() != void.class
        || AnnotatedElementUtils.hasAnnotation(declared, Async.class)
        || AnnotatedElementUtils.hasAnnotation(type, Async.class)) {
      throw refusal("must return void and not be @Async: Lapse records success when it returns.");
    }
    if (AopUtils.isCglibProxy(bean) && Modifier.isFinal(declared.getModifiers())) {
      throw refusal("must not be final, since its bean is a proxy.");
    }
    if (Arrays.stream(parameters).filter(parameter -> parameter != Firing.class).count() > 1) {
      throw refusal("may take a Firing and one payload. Put the payload's fields in a record.");
    }
    if (perTransaction < 1 || perTransaction > (options.transactional() ? 1000 : 1)) {
      throw refusal("may have a perTransaction of 1 to 1000, and only if it is transactional.");
    }
    var own =
        new AnnotationTransactionAttributeSource(false).getTransactionAttribute(declared, type);
    transaction = options.transactional() ? transaction(beans, own) : null;
  }

  /** The method's own {@code @Transactional} only joins, so its settings are applied here. */
  private TransactionTemplate transaction(BeanFactory beans, TransactionAttribute own) {
    var manager =
        own != null && StringUtils.hasText(own.getQualifier())
            ? BeanFactoryAnnotationUtils.qualifiedBeanOfType(
                beans, PlatformTransactionManager.class, own.getQualifier())
            : beans.getBean(PlatformTransactionManager.class);
    var template = new TransactionTemplate(manager);
    template.setName(action);
    if (own != null) {
      switch (own.getPropagationBehavior()) {
        case TransactionDefinition.PROPAGATION_REQUIRES_NEW,
            TransactionDefinition.PROPAGATION_NOT_SUPPORTED,
            TransactionDefinition.PROPAGATION_NEVER ->
            throw refusal(
                "has a propagation that leaves Lapse's transaction, so its work could happen"
                    + " twice. Remove that, or set transactional = false.");
        default -> {
          template.setIsolationLevel(own.getIsolationLevel());
          template.setTimeout(own.getTimeout());
        }
      }
    }
    return template;
  }

  void call(Attempt attempt) throws Throwable {
    var arguments = new Object[parameters.length];
    for (int i = 0; i < arguments.length; i++) {
      Firing firing = attempt.firing;
      arguments[i] =
          parameters[i] == Firing.class ? firing : json.read(firing.payload(), parameters[i]);
    }
    try {
      attempt.run(() -> method.invoke(bean, arguments));
    } catch (InvocationTargetException thrown) {
      throw thrown.getCause();
    }
  }

  private IllegalStateException refusal(String problem) {
    return new IllegalStateException(
        "@LapseAction(\"%s\") on %s.%s %s"
            .formatted(action, method.getDeclaringClass().getName(), method.getName(), problem));
  }
}
